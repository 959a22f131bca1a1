package trainer

import "context"

// settleValidation gives the groups of a validation their final scores, and adds the figures of their failures.
// It returns the groups that are left to measure.
func (c *collector) settleValidation(ctx context.Context, b batch, m metrics) (batch, error) {
	if err := c.scoreUnruled(ctx, b); err != nil {
		return nil, err
	}
	if count := b.timeouts(); count > 0 {
		m["val-aux/timeouts"] = count
	}
	_ = b.describeEpisodes("val-aux/", m)
	return b, nil
}
