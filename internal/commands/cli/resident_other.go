//go:build !linux

package cli

func dropStartupPages() {}
