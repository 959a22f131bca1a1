package cluster

import "golang.org/x/sys/unix"

// cpuMask returns a bit for each CPU that this process may run on, or nil if that is not known.
func cpuMask() []byte {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return nil
	}
	var mask []byte
	for cpu, left := 0, set.Count(); left > 0; cpu++ {
		if cpu%8 == 0 {
			mask = append(mask, 0)
		}
		if set.IsSet(cpu) {
			mask[cpu/8] |= 1 << (cpu % 8)
			left--
		}
	}
	return mask
}
