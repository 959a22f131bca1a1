package cli

import (
	"errors"
	"os"
	"syscall"

	"treepo/internal/sys/ranks"
	"treepo/internal/train/cluster"
)

// restartAfterKernelFault starts this command anew without the GPU's newest kernels, if err says that one of them
// has faulted in the check at start-up. CUDA lets only a new process use the GPU after that. Otherwise it returns
// err. So does a rank, which cannot rejoin the others; err names the setting for all of them.
func restartAfterKernelFault(err error) error {
	name, value, cures := cluster.RestartSetting(err)
	if launch, _ := ranks.Find(os.Getenv); !cures || launch.Size > 1 {
		return err
	}
	program, failure := os.Executable()
	if failure == nil {
		notef("warning: %v\ntreepo starts again with %s=%s", err, name, value)
		failure = os.Setenv(name, value)
	}
	if failure == nil {
		failure = syscall.Exec(program, os.Args, os.Environ())
	}
	return errors.Join(err, failure)
}
