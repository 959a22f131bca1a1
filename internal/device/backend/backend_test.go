package backend

import "testing"

func TestNames(t *testing.T) {
	for name, want := range map[string]Name{
		"": {auto: true, gpu: true}, "cpu": {}, "cuda": {gpu: true}, "cuda:3": {gpu: true, ordinal: 3},
	} {
		if got, err := Parse(name); err != nil || got != want {
			t.Errorf("%q gives %+v, %v", name, got, err)
		}
	}
	for _, name := range []string{"gpu", "cuda:", "cuda:-1", "cuda:0,1", "3", "cpu:0"} {
		if _, err := Parse(name); err == nil {
			t.Errorf("%q is accepted", name)
		}
	}
}
