package webdataset

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

const tarBlockBytes = 512

var errCutShort = errors.New("the tar ends too early: was it written or copied to its end?")

// archive streams the entries of a tar, or of several that were concatenated.
type archive struct {
	*tar.Reader
	stored  *storedBytes
	stream  *stream
	release func()
}

// storedBytes counts what is fetched.
type storedBytes struct {
	*io.SectionReader
	fetched int64
}

func (s *storedBytes) Read(p []byte) (int, error) {
	n, err := s.SectionReader.Read(p)
	s.fetched += int64(n)
	return n, err
}

// stream is the tar's bytes. It lets [tar.Reader] step over content in a file that is not compressed.
type stream struct {
	*bufio.Reader
	plain    *storedBytes // nil if it is
	position int64
	hasEnded bool
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	s.position, s.hasEnded = s.position+int64(n), n == 0 && errors.Is(err, io.EOF)
	return n, err
}

func (s *stream) Seek(offset int64, whence int) (_ int64, err error) {
	switch buffered := int64(s.Buffered()); {
	case s.plain == nil || whence != io.SeekCurrent || offset < 0:
		return -1, errors.ErrUnsupported
	case offset <= buffered:
		_, err = s.Discard(int(offset))
	default:
		_, err = s.plain.Seek(offset-buffered, io.SeekCurrent)
		s.Reset(s.plain)
	}
	s.position += offset
	return s.position, err
}

// openArchive fetches so many bytes at a time.
func openArchive(in format.Input, fetchBytes int64) (*archive, error) {
	a := &archive{stored: &storedBytes{SectionReader: io.NewSectionReader(in, 0, in.Size)}}
	buffered := bufio.NewReaderSize(a.stored, int(min(in.Size, fetchBytes)))
	head, err := buffered.Peek(format.HeadBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	raw, release, err := format.Decompress(head, buffered)
	if err != nil {
		return nil, err
	}
	if a.release, a.stream = release, (&stream{Reader: buffered, plain: a.stored}); raw != io.Reader(buffered) {
		a.stream = &stream{Reader: bufio.NewReader(raw)}
	}
	a.Reader = tar.NewReader(a.stream)
	return a, nil
}

// next returns nil after the last entry.
func (a *archive) next() (*tar.Header, error) {
	for {
		start := a.stream.position
		header, err := a.Next()
		switch {
		case err == nil, errors.Is(err, tar.ErrInsecurePath): // nothing is unpacked
			return header, nil
		case start == 0 && (errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) && a.stream.position < tarBlockBytes):
			return nil, errors.New("this is not a tar file")
		case a.stream.hasEnded, errors.Is(err, io.ErrUnexpectedEOF):
			// Package tar takes a file that stops between two entries for a whole one.
			return nil, errCutShort
		case !errors.Is(err, io.EOF):
			return nil, fmt.Errorf("near byte %d of the tar: %w", a.stream.position, err)
		}
		if isMore, err := a.skipPadding(); !isMore {
			return nil, err
		}
		a.Reader = tar.NewReader(a.stream)
	}
}

// skipPadding reports whether anything follows a tar's end. Reading that far also checks a compressed file's sum.
func (a *archive) skipPadding() (isMore bool, _ error) {
	for ; ; a.stream.position++ {
		b, err := a.stream.ReadByte()
		if err == io.EOF { //nolint:errorlint // a wrapped one is a failed read
			return false, nil
		}
		if err != nil {
			return false, err
		} else if b != 0 {
			return true, a.stream.UnreadByte()
		}
	}
}

// progress returns the share of the file that has been passed.
func (a *archive) progress() float64 {
	if a.stream.plain != nil {
		return float64(a.stream.position) / float64(a.stored.Size())
	}
	return float64(a.stored.fetched) / float64(a.stored.Size())
}
