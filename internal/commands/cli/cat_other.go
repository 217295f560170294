//go:build !linux

package cli

import "os"

func growPipe(*os.File) {}
