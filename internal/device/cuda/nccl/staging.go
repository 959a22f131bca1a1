package nccl

import (
	"errors"
	"unsafe"

	"treepo/internal/device/cuda/driver"
	"treepo/internal/sys/collective"
)

// pieceBytes of a message in the host's memory cross at a time. Both ends must cut alike.
const pieceBytes = 1 << 20

// pieces returns the piece-th piece of each message that is long enough. A message in GPU memory is a single piece.
func pieces(messages []collective.Message, piece int) (all []collective.Message) {
	for _, m := range messages {
		if from := piece * pieceBytes; m.Host != nil && from < m.Bytes {
			m.Memory = m.Slice(from, min(pieceBytes, m.Bytes-from))
		} else if piece > 0 {
			continue
		}
		all = append(all, m)
	}
	return all
}

// staging is pinned memory, and as much on the GPU.
type staging struct {
	gpu   *driver.Context
	host  []byte
	onGPU driver.Address
}

func (s *staging) pinned(at int) driver.Address {
	return driver.Address(uintptr(unsafe.Pointer(&s.host[at])))
}

func (s *staging) grow(bytes int) error {
	if bytes <= len(s.host) {
		return nil
	}
	bytes = max(bytes, 2*len(s.host))
	if err := s.free(); err != nil {
		return err
	}
	host, err := s.gpu.Pin(bytes)
	if err != nil {
		return err
	}
	s.host = unsafe.Slice((*byte)(host), bytes)
	s.onGPU, err = s.gpu.Allocate(bytes)
	return err
}

func (s *staging) free() (err error) {
	if s.host != nil {
		err = s.gpu.Unpin(s.pinned(0))
	}
	if s.onGPU != 0 {
		err = errors.Join(err, s.gpu.Free(s.onGPU))
	}
	s.host, s.onGPU = nil, 0
	return err
}

// upload gives each message of the host's an address on the GPU, and enqueues the copy of those that are sent.
func (s *staging) upload(sends, receives []collective.Message) error {
	used := 0
	each := func(messages []collective.Message, use func(m *collective.Message)) {
		for i := range messages {
			if m := &messages[i]; m.Host != nil {
				use(m)
				used += (m.Bytes + 15) &^ 15
			}
		}
	}
	each(sends, func(*collective.Message) {})
	sent := used
	each(receives, func(*collective.Message) {})
	if err := s.grow(used); err != nil {
		return err
	}
	used = 0
	each(sends, func(m *collective.Message) {
		m.Address = uintptr(s.onGPU) + uintptr(used)
		copy(s.host[used:], m.Host)
	})
	each(receives, func(m *collective.Message) { m.Address = uintptr(s.onGPU) + uintptr(used) })
	if sent == 0 {
		return nil
	}
	return s.gpu.Upload(s.onGPU, s.pinned(0), sent)
}

// download fills the host's memory of the messages that have been received.
func (s *staging) download(receives []collective.Message) error {
	for _, m := range receives {
		if m.Host == nil {
			continue
		}
		if err := s.fetch(m.Host, driver.Address(m.Address)); err != nil {
			return err
		}
	}
	return nil
}

// fetch copies from the GPU, at most as much as the pinned memory holds.
func (s *staging) fetch(dst []byte, src driver.Address) error {
	err := errors.Join(s.gpu.Download(s.pinned(0), src, len(dst)), s.gpu.Synchronize())
	copy(dst, s.host)
	return err
}
