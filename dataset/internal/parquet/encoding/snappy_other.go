//go:build !amd64 || purego

package encoding

const hasSnappyKernel = false

func decodeShortTags(_ []byte, done int, _ []byte) (nowDone, used int) { return done, 0 }
