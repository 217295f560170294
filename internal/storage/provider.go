package storage

import (
	"context"
	"fmt"
	"time"

	"gocloud.dev/gcerrors"

	"github.com/lanceflow/lanceflow/internal/failure"
)

type provider interface {
	classify(err error) error
	confirmBucket(ctx context.Context, o object) error
}

type generic struct{}

func (generic) classify(err error) error {
	if gcerrors.Code(err) == gcerrors.NotFound {
		return errNoObject
	}
	return err
}

func (generic) confirmBucket(context.Context, object) error { return nil }

func stampOf(_ func(any) bool, size int64, modTime time.Time, md5 []byte) string {
	return fmt.Sprintf("%x-%x-%x", size, modTime.UnixNano(), md5)
}

func openCloud(l location) Store {
	return &bucketStore{root: l, connect: func() (*connection, error) {
		return nil, failure.Unsupported.Errorf("%s:// is not available yet", l.scheme)
	}}
}
