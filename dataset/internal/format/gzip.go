package format

import (
	"io"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// GzipMagic starts a gzip file.
const GzipMagic = "\x1f\x8b"

// blameGzip names the cause if a file that could not be opened is gzip, which its name need not show.
func blameGzip(file io.ReaderAt, err error) error {
	if kind, _ := failure.KindOf(err); kind != failure.BadInput {
		return err
	}
	head := make([]byte, len(GzipMagic))
	if _, readErr := file.ReadAt(head, 0); readErr != nil || string(head) != GzipMagic {
		return err
	}
	return errGzip
}

var errGzip = failure.BadInput.Errorf("the whole file is compressed with gzip, as by an upload with Content-Encoding: gzip, " +
	"which only JSON Lines, CSV and tars may be: store it uncompressed")
