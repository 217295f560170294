package format

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// HeadBytes is how much of a file's start tells its compression.
const HeadBytes = 10

// Decompress returns what a stored file holds, given its first bytes. That is stored itself unless it is compressed.
func Decompress(head []byte, stored io.Reader) (raw io.Reader, release func(), err error) {
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts(GzipMagic):
		raw, err = gunzip(stored)
		return raw, func() {}, err
	case starts("\x28\xb5\x2f\xfd"), starts("\x50\x2a\x4d\x18"): // a frame, or the skippable one that pzstd starts with
		decoder, err := zstd.NewReader(stored, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(2<<30))
		return decoder, decoder.Close, err
	case starts("\xfd7zXZ"), starts("PK\x03\x04"), starts("\x04\x22\x4d\x18"), starts("BZh") && bytes.HasSuffix(head, []byte("1AY&SY")):
		return nil, nil, errors.New("only gzip and zstd are supported, and this is another kind of compressed file or a spreadsheet: unpack or export it")
	}
	return stored, func() {}, nil
}

// gunzip also undoes a second layer, which an upload with Content-Encoding: gzip puts around a .gz file.
func gunzip(stored io.Reader) (io.Reader, error) {
	outer, err := gzip.NewReader(stored)
	if err != nil {
		return nil, err
	}
	inner := bufio.NewReaderSize(outer, 16)
	head, err := inner.Peek(len(GzipMagic))
	if string(head) == GzipMagic {
		return gzip.NewReader(inner)
	} else if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a failed read
		return nil, err
	}
	return inner, nil
}
