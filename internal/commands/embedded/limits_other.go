//go:build !unix

package embedded

func openFilesLimit() string { return "" }

func fileSizeLimit() string { return "" }
