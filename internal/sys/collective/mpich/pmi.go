package mpich

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// MPICH asks its launcher for the other ranks' addresses by PMI 1: lines of key=value, over a socket that it inherits.
// torchrun and Ray do not speak that, so each rank answers its own library from what the rendezvous shares.

// A keySpace is PMI's store. What a rank puts there, the others see after the next barrier.
type keySpace struct {
	Bootstrap
	name          string
	values, fresh map[string]string
}

func newKeySpace(b Bootstrap, name string) *keySpace {
	// Each block is a first machine, a number of machines, and the ranks on each.
	mapping := "(vector"
	for from, to := 0, 0; from < len(b.Nodes); from = to {
		for to < len(b.Nodes) && b.Nodes[to] == b.Nodes[from] {
			to++
		}
		mapping += fmt.Sprintf(",(%d,1,%d)", b.Nodes[from], to-from)
	}
	values := map[string]string{}
	if len(mapping) < maxValue-1 { // without it, MPICH compares the machines' names
		values["PMI_process_mapping"] = mapping + ")"
	}
	return &keySpace{b, name, values, map[string]string{}}
}

const maxValue = 1024

// servePMI gives no answer once the ranks cannot share. MPICH would end the process at an error.
func servePMI(socket io.ReadWriter, space *keySpace) {
	for lines := bufio.NewScanner(socket); lines.Scan(); {
		answer, err := space.answer(lines.Text())
		if err == nil {
			_, err = io.WriteString(socket, answer+"\n")
		}
		if err != nil {
			return
		}
	}
}

func (s *keySpace) answer(line string) (string, error) {
	fields := map[string]string{}
	for field := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(field, "=")
		fields[key] = value
	}
	switch fields["cmd"] {
	case "init":
		return "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0", nil
	case "get_maxes":
		return fmt.Sprintf("cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=%d rc=0", maxValue), nil
	case "get_appnum":
		return "cmd=appnum appnum=0 rc=0", nil
	case "get_universe_size":
		return fmt.Sprintf("cmd=universe_size size=%d rc=0", len(s.Nodes)), nil
	case "get_my_kvsname":
		return "cmd=my_kvsname kvsname=" + s.name + " rc=0", nil
	case "put":
		s.values[fields["key"]], s.fresh[fields["key"]] = fields["value"], fields["value"]
		return "cmd=put_result rc=0 msg=success", nil
	case "get":
		if value, ok := s.values[fields["key"]]; ok {
			return "cmd=get_result rc=0 msg=success value=" + value, nil
		}
		return "cmd=get_result rc=-1 msg=no_such_key value=unknown", nil
	case "barrier_in":
		return "cmd=barrier_out rc=0", s.barrier()
	}
	return "cmd=" + fields["cmd"] + "_result rc=-1 msg=unknown_command", nil
}

func (s *keySpace) barrier() error {
	own, _ := json.Marshal(s.fresh) // they are strings
	clear(s.fresh)
	all, err := s.Share(own)
	for i := 0; err == nil && i < len(all); i++ {
		err = json.Unmarshal(all[i], &s.values)
	}
	return err
}
