package mpich

import (
	"fmt"
	"strings"
	"testing"
)

func alone(nodes ...int) *keySpace {
	return newKeySpace(Bootstrap{Nodes: nodes, Share: func(own []byte) ([][]byte, error) {
		return [][]byte{own, []byte(`{"theirs": "a=b"}`)}, nil
	}}, "name")
}

func TestTheKeySpace(t *testing.T) {
	s := alone(0, 0, 1, 0)
	for _, step := range [][2]string{
		{"cmd=get key=PMI_process_mapping", "value=(vector,(0,1,2),(1,1,1),(0,1,1))"},
		{"cmd=get key=theirs", "rc=-1"}, {"cmd=barrier_in", "cmd=barrier_out"}, {"cmd=get key=theirs", "value=a=b"},
	} {
		if got, err := s.answer(step[0]); err != nil || !strings.Contains(got, step[1]) {
			t.Errorf("%s gives %q, %v", step[0], got, err)
		}
	}
}

func FuzzPMI(f *testing.F) {
	f.Add("cmd=put kvsname=name key=a value=b", "cmd=get key=a")
	f.Fuzz(func(t *testing.T, first, second string) {
		s := alone(0)
		for _, line := range []string{first, second} {
			if answer, err := s.answer(line); err != nil || strings.Contains(answer, "\n") {
				t.Errorf("got %q, %v", answer, err)
			}
		}
	})
}

func TestAMissingLibrarySaysHowToInstallIt(t *testing.T) {
	t.Setenv(Variable, "/no/such/libmpi.so")
	if _, err := Load(); !strings.Contains(fmt.Sprint(err), "MPICH") {
		t.Errorf("got %v", err)
	}
}
