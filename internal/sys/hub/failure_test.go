package hub

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestARateLimitIsWaitedOut(t *testing.T) {
	for name, format := range map[string]string{"RateLimit": `"api";r=0;t=%d`, "Retry-After": "%d"} {
		synctest.Test(t, func(t *testing.T) {
			c, open, tries := &fetcher{progress: io.Discard}, time.Now().Add(9*time.Second), 0
			err := c.retry(t.Context(), maxAttempts, func() error {
				tries++
				left := time.Until(open)
				if left <= 0 {
					return nil
				}
				response := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{}}
				response.Header.Set(name, fmt.Sprintf(format, int(left.Seconds())))
				return newStatusError(response)
			})
			if err != nil || tries != 2 {
				t.Errorf("%s: %v after %d tries", name, err, tries)
			}
		})
	}
}
