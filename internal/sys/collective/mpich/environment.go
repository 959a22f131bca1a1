package mpich

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"treepo/internal/sys/dylib"
)

// loadSettings tell UCX, which MPICH may be built on, to leave signals and mmap to Go. UCX reads them as it loads.
func loadSettings() map[string]string {
	return map[string]string{
		"UCX_ERROR_SIGNALS": "", "UCX_DEBUG_SIGNO": "0", "UCX_MEM_EVENTS": "no", "UCX_WARN_UNUSED_ENV_VARS": "n",
	}
}

// initSettings returns the environment for MPI_Init. pmi is the socket on which this process answers PMI requests.
func initSettings(b Bootstrap, pmi int) map[string]string {
	settings := map[string]string{
		"PMI_FD": strconv.Itoa(pmi), "PMI_RANK": strconv.Itoa(b.Rank), "PMI_SIZE": strconv.Itoa(len(b.Nodes)),
		"MPIR_CVAR_PMI_VERSION": "1", "MPIR_CVAR_ENABLE_GPU": "0",
	}
	if slices.Max(b.Nodes) == 0 { // shared memory serves, so nothing need listen to the network
		settings["UCX_TLS"] = cmp.Or(os.Getenv("UCX_TLS"), "self,posix")
		settings["FI_PROVIDER"] = cmp.Or(os.Getenv("FI_PROVIDER"), "tcp")
		settings["FI_TCP_IFACE"] = cmp.Or(os.Getenv("FI_TCP_IFACE"), "lo")
	}
	return settings
}

// setEnvironment changes C's environment alone, so that the programs that treepo starts keep theirs.
func setEnvironment(settings map[string]string, unset ...string) error {
	var setenv, unsetenv uintptr
	libc, err := dylib.Open("libc.so.6")
	if err == nil {
		err = libc.Bind(map[string]*uintptr{"setenv": &setenv, "unsetenv": &unsetenv})
	}
	if err != nil {
		return err
	}
	for name, value := range settings {
		dylib.Invoke(setenv, uintptr(unsafe.Pointer(cString(name))), uintptr(unsafe.Pointer(cString(value))), 1)
	}
	for _, name := range unset {
		dylib.Invoke(unsetenv, uintptr(unsafe.Pointer(cString(name))))
	}
	return nil
}

func cString(text string) *byte { return &append([]byte(text), 0)[0] }

// unlinkSharedMemory unlinks the shared-memory segments once all ranks have mapped them. MPICH 5 keeps them until
// MPI_Finalize, so a killed run would leak them.
func unlinkSharedMemory() {
	mappings, _ := os.ReadFile("/proc/self/maps") // without it they stay
	for field := range strings.FieldsSeq(string(mappings)) {
		if strings.HasPrefix(field, "/dev/shm/mpich_") {
			_ = os.Remove(field) // another rank may have been first
		}
	}
}
