package engine

import (
	"errors"
	"testing"

	"treepo/internal/device"
	"treepo/internal/testing/testmodel"
)

// A faultyDevice damages the end of each step.
type faultyDevice struct {
	device.Device
	wait func(results []device.SampleResult) error
}

func (d faultyDevice) Wait() ([]device.SampleResult, error) {
	results, err := d.Device.Wait()
	return results, errors.Join(err, d.wait(results))
}

func faulty(t *testing.T, wait func([]device.SampleResult) error) *Engine {
	whenSampling := func(results []device.SampleResult) error {
		if len(results) == 0 {
			return nil // such as a wait for the weights to load
		}
		return wait(results)
	}
	return setup{fault: whenSampling}.open(t, testmodel.Write(t, testmodel.Spec{}))
}

func TestAPanicInOneRequestFailsOnlyThat(t *testing.T) {
	e := faulty(t, func(results []device.SampleResult) error {
		for i := range results {
			results[i].Tops *= 1000 // past the end of Top, where there are any
		}
		return nil
	})
	good, bad := endless(2), endless(2)
	good.MaxTokens, bad.TopLogprobs = 200, 1
	beside := must(e.StreamGenerate(t.Context(), good))(t)
	if _, err := e.Generate(t.Context(), bad); !errors.As(err, new(*Bug)) {
		t.Errorf("got %v", err)
	}
	must(0, beside.drain(func(GenerateEvent) {}))(t)
	awaitIdle(t, e)
}

func TestADeviceThatFailsOrPanicsStopsTheEngine(t *testing.T) {
	for _, wait := range []func([]device.SampleResult) error{
		func([]device.SampleResult) error { return errors.New("it fell off the bus") },
		func([]device.SampleResult) error { panic("it fell off the bus") },
	} {
		e := faulty(t, wait)
		if _, err := e.Generate(t.Context(), endless(1)); err == nil || !errors.Is(e.Err(), err) {
			t.Errorf("the request got %v, and the engine says %v", err, e.Err())
		}
	}
}
