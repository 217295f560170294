//go:build !linux

package arrowx

func preferHugePages([]byte) {}
