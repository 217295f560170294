package storage

import (
	"context"
	"errors"
	"io"
	"net/http"

	gcs "cloud.google.com/go/storage"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// openStored asks for the bytes that the store lists, which an object with Content-Encoding: gzip does not give
// unasked: Go's transport inflates a reply unless the request names an encoding, and Google's servers do unless
// it names gzip. Each request says so itself, so that this holds for a caller's own client too.
func (o object) openStored(ctx context.Context, offset, length int64) (*blob.Reader, error) {
	ctx = policy.WithHTTPHeader(ctx, http.Header{"Accept-Encoding": {"identity"}}) // for Azure; the AWS SDK sends it anyway
	return o.bucket.NewRangeReader(ctx, o.name, offset, length, &blob.ReaderOptions{BeforeRead: func(as func(any) bool) error {
		if handle := (**gcs.ObjectHandle)(nil); as(&handle) {
			*handle = (*handle).ReadCompressed(true)
		}
		return nil
	}})
}

var errLongBody = errors.New("the reply is longer than what was asked for")

// readBody fills p, and requires that to be all of the body. It counts the bytes that need not be fetched again.
func readBody(body io.Reader, p []byte) (int, error) {
	if n, err := io.ReadFull(body, p); err != nil {
		return n, err
	}
	switch _, err := io.ReadFull(body, make([]byte, 1)); err { //nolint:errorlint // a wrapped EOF is a broken connection
	case io.EOF:
		return len(p), nil
	case nil:
		return 0, errLongBody
	default:
		return 0, err // it may be a wrong checksum
	}
}

func (o object) notAsStored() error {
	return failure.Unsupported.Errorf("read %s: the store does not send the stored bytes that were asked for: "+
		"it inflates an object that has a Content-Encoding, or ignores the range; store the object without that header", o.uri)
}
