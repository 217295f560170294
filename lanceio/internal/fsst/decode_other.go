//go:build !amd64 || purego

package fsst

// expandFast has no kernel here, and leaves all the work to [Decoder.expandPortable].
func (d *Decoder) expandFast(_, _ []byte, escaped int) cursor { return cursor{escaped: escaped} }
