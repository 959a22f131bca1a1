package cuda

import "treepo/internal/device"

// NewInt8Matrix implements [device.Quantization]. It always fails.
func (d *Device) NewInt8Matrix(int, int) (device.Matrix, error) { return nil, device.ErrNoInt8 }

// Precision implements [device.Quantization].
func (d *Device) Precision(device.Matrix) device.Precision { return device.BF16 }

// KeepBF16 implements [device.Quantization].
func (d *Device) KeepBF16(device.Matrix) error { return device.ErrNoInt8 }

// Requantize implements [device.Quantization].
func (d *Device) Requantize([]device.Parameter) {}
