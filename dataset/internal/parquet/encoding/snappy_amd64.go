//go:build !purego

package encoding

const hasSnappyKernel = true

// tagInfo lets literals and copies take one path: the offset is the two bytes after the tag, masked, plus base.
type tagInfo struct{ length, mask, base, _ uint16 } //nolint:unused // The kernel reads it.

// A literal gets an offset that passes the kernel's checks, and a tag that the kernel leaves alone one that fails.
//
//nolint:unused // The kernel reads it.
var snappyTags = func() (tags [256]tagInfo) {
	for tag := range uint16(len(tags)) {
		switch {
		case tag&3 == 0 && tag>>2 < 60:
			tags[tag] = tagInfo{length: tag>>2 + 1, base: 64}
		case tag&3 == 1:
			tags[tag] = tagInfo{length: tag>>2&7 + 4, mask: 0xff, base: tag >> 5 << 8}
		case tag&3 == 2:
			tags[tag] = tagInfo{length: tag>>2 + 1, mask: 0xffff}
		default:
			tags[tag] = tagInfo{length: 1}
		}
	}
	return tags
}()

// decodeShortTags does the work of decodeTag without branching on the kind of tag, which in text is
// unpredictable. It stops at a long literal, a far or invalid copy, or kernelMargin before either end.
//
//go:noescape
func decodeShortTags(dst []byte, done int, src []byte) (nowDone, used int)
