package encoding

import (
	"encoding/binary"
	"errors"
)

const (
	// SnappyWindow is the scratch space that StreamSnappy needs, unless the compressed bytes are fewer.
	SnappyWindow = 128 << 10
	// longestTag is a literal's header with a four-byte length.
	longestTag = 5
	// firstRead is small because what follows a long literal is usually just the header of the next.
	firstRead = 512
	// kernelMargin is how far from the end of its input and output a kernel stops.
	kernelMargin = 128
)

var errSnappy = errors.New("a page cannot be decompressed: its Snappy data is corrupt")

// Streams reports whether StreamSnappy is faster than Decompress for a page of these sizes.
func (c Codec) Streams(compressed, size int) bool {
	return c == Snappy && size > 0 && (hasSnappyKernel || compressed > size-size/16)
}

// StreamSnappy fills dst from compressed bytes that it pulls through read, whose errors it passes on.
// Long literals, which are all that Snappy makes of images and vectors, are read straight into dst.
func StreamSnappy(dst, window []byte, compressed int, read func([]byte) error) error {
	s := snappyStream{window: window, unread: compressed, read: read, readSize: firstRead}
	return s.decode(dst, hasSnappyKernel)
}

type snappyStream struct {
	src, window      []byte // src is the unused part of window
	unread, readSize int
	read             func([]byte) error
}

func (s *snappyStream) refill() error {
	have := copy(s.window, s.src)
	n := min(s.readSize, s.unread, len(s.window)-have)
	s.src, s.unread, s.readSize = s.window[:have+n], s.unread-n, min(8*s.readSize, len(s.window))
	return s.read(s.src[have:])
}

func (s *snappyStream) decode(dst []byte, useKernel bool) error {
	if err := s.refill(); err != nil {
		return err
	}
	size, n := binary.Uvarint(s.src)
	if n <= 0 || size != uint64(len(dst)) {
		return errSnappy
	}
	s.src = s.src[n:]
	for done := 0; ; {
		if useKernel && len(s.src) > kernelMargin && len(dst)-done > kernelMargin {
			done, n = decodeShortTags(dst, done, s.src)
			s.src = s.src[n:]
		}
		var err error
		switch {
		case len(s.src) <= kernelMargin && s.unread > 0:
			err = s.refill()
		case len(s.src) > 0:
			done, err = s.decodeTag(dst, done)
		case done == len(dst):
			return nil
		default:
			return errSnappy
		}
		if err != nil {
			return err
		}
	}
}

// decodeTag decodes any one literal or copy, and returns how much of dst is then done.
func (s *snappyStream) decodeTag(dst []byte, done int) (int, error) {
	var header [longestTag]byte
	copy(header[:], s.src)
	tag, argument := int(header[0]), int(binary.LittleEndian.Uint32(header[1:]))
	length, offset, argumentBytes := tag>>2+1, 0, 0
	switch tag & 3 {
	case 0:
		if length > 60 {
			argumentBytes = length - 60
			length = argument&(1<<(8*argumentBytes)-1) + 1
		}
	case 1:
		length, offset, argumentBytes = tag>>2&7+4, tag>>5<<8|argument&0xff, 1
	case 2:
		offset, argumentBytes = argument&0xffff, 2
	case 3:
		offset, argumentBytes = argument, 4
	}
	if argumentBytes >= len(s.src) || length > len(dst)-done {
		return 0, errSnappy
	}
	s.src = s.src[1+argumentBytes:]
	end := done + length
	if tag&3 == 0 {
		return end, s.literal(dst[done:end])
	}
	if offset == 0 || offset > done {
		return 0, errSnappy
	}
	for from := done - offset; done < end; { // A copy may overlap its own output.
		done += copy(dst[done:end], dst[from:done])
	}
	return end, nil
}

func (s *snappyStream) literal(dst []byte) error {
	n := copy(dst, s.src)
	s.src, dst = s.src[n:], dst[n:]
	if len(dst) == 0 {
		return nil
	}
	if len(dst) > s.unread {
		return errSnappy
	}
	if s.unread -= len(dst); len(dst) >= 16<<10 {
		s.readSize = firstRead
	}
	return s.read(dst)
}
