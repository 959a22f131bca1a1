// Package ranks runs one job as several processes. It starts them, or reads the environment that torchrun, mpiexec or
// srun has set; it holds their rendezvous; and it ends them all when one is lost. Data goes by a
// [collective.Transport].
package ranks

import (
	"cmp"
	"fmt"
	"strconv"
)

// Most is the largest number of ranks in a run.
const Most = 4096

// A Launch is a process's place in a run.
type Launch struct {
	Rank, Size int
	By         string // the launcher, for messages; "" for none
	Host       string // by which other machines reach rank 0; "" for loopback
	Job        string // the launcher's name for the run, if it has one
}

const (
	supervisor   = "treepo"
	rankVariable = "TREEPO_RANK"
	sizeVariable = "TREEPO_WORLD_SIZE"
)

// Supervised reports whether [Supervise] started the process.
func (l Launch) Supervised() bool { return l.By == supervisor }

// Find reads a process's environment. The innermost launcher counts, such as torchrun under srun.
func Find(getenv func(string) string) (Launch, error) {
	for _, by := range []struct{ name, rank, size, job string }{
		{supervisor, rankVariable, sizeVariable, ""},
		{"torchrun or Ray", "RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
		{"Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ""},
		{"mpiexec", "PMI_RANK", "PMI_SIZE", ""},
		{"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID"}, // a batch script has no step
	} {
		if getenv(by.rank) == "" || getenv(by.size) == "" {
			continue
		}
		rank, badRank := strconv.Atoi(getenv(by.rank))
		size, badSize := strconv.Atoi(getenv(by.size))
		if badRank != nil || badSize != nil || rank < 0 || rank >= size || size > Most {
			return Launch{}, fmt.Errorf("the environment has %s=%.20q and %s=%.20q; "+
				"use a world size of 1 to %d and a rank below it, or unset them",
				by.rank, getenv(by.rank), by.size, getenv(by.size), Most)
		}
		l := Launch{Rank: rank, Size: size, By: by.name, Job: getenv(by.job)}
		if !l.Supervised() && getenv("LOCAL_WORLD_SIZE") != getenv(by.size) {
			l.Host = cmp.Or(getenv("MASTER_ADDR"), slurmHost(getenv))
		}
		return l, nil
	}
	return Launch{Size: 1}, nil
}

// slurmHost names this machine, if the step has several.
func slurmHost(getenv func(string) string) string {
	if nodes := getenv("SLURM_STEP_NUM_NODES"); nodes == "" || nodes == "1" {
		return ""
	}
	return getenv("SLURMD_NODENAME")
}
