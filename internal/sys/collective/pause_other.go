//go:build !linux

package collective

import "time"

func pause(d time.Duration) { time.Sleep(d) }
