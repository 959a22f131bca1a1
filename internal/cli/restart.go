package cli

import (
	"errors"
	"os"
	"syscall"

	"treepo/internal/sys/ranks"
	"treepo/internal/train/cluster"
)

// restartAfterKernelFault restarts this command without the GPU's newest kernels, if err says that such a kernel
// faulted in the check at start-up. After a fault, CUDA lets only a new process use the GPU. Any other err is returned.
// A rank returns err too, since it could not rejoin the other ranks; err names the setting to give them all.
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
