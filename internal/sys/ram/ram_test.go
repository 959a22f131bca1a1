package ram

import (
	"testing"
	"testing/fstest"
)

func TestTheLowestLimitBinds(t *testing.T) {
	machine := Limit{64 << 30, "machine"}
	for name, c := range map[string]struct {
		files map[string]string
		want  Limit
	}{
		"no groups":    {nil, machine},
		"v2 unlimited": {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"}, machine},
		"v2 container": {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "2000\n"},
			Limit{2000, "container"}},
		"v2 ancestor": {map[string]string{
			"proc/self/cgroup": "0::/jobs/a:b\n", "sys/fs/cgroup/jobs/a:b/memory.max": "9000\n",
			"sys/fs/cgroup/jobs/memory.max": "3000\n",
		}, Limit{3000, "container"}},
		"v1 container": {map[string]string{
			"proc/self/cgroup":                           "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "4000\n",
		}, Limit{4000, "container"}},
		"v1 unlimited": {map[string]string{
			"proc/self/cgroup": "4:memory:/\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, machine},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:       67108864 kB\nMemFree: 12 kB\n")}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := Read(root); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
