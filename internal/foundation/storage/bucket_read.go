package storage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"gocloud.dev/blob"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	// One connection to an object store is slow, so a long range is fetched in pieces, several at once.
	readPieceBytes  = 8 << 20
	readConcurrency = 8
	// readPieceTimeout ends a download that has stalled.
	readPieceTimeout = 5 * time.Minute
	// The SDKs retry a request until its reply begins. bodyAttempts covers a reply that then breaks off.
	bodyAttempts = 5
)

func (s *bucketStore) Open(ctx context.Context, key string, size int64) (Reader, error) {
	o, err := s.object(ctx, key)
	if err != nil {
		return nil, err
	}
	r := &bucketReader{object: o, ctx: ctx, size: size}
	if size <= 0 {
		attrs, err := o.attributes(ctx)
		if err != nil {
			return nil, err
		}
		r.size = attrs.Size
		r.pin(versionOf(attrs.As))
	}
	return r, nil
}

func (s *bucketStore) readAll(ctx context.Context, key string) ([]byte, error) {
	o, err := s.object(ctx, key)
	if err != nil {
		return nil, err
	}
	for attempt := 1; ; attempt++ {
		body, err := o.openStored(ctx, 0, -1)
		if err != nil {
			return nil, o.failLookup(ctx, "read", err)
		}
		if body.Size() <= 0 {
			// The reply may state no length. And SeaweedFS serves a folder as an empty object, though it does not describe one.
			body.Close()
			return readRanges(ctx, s, key)
		}
		data := make([]byte, body.Size())
		_, err = readBody(body, data)
		body.Close()
		if err == nil {
			return data, nil
		} else if errors.Is(err, errLongBody) {
			return nil, o.notAsStored()
		}
		if attempt == bodyAttempts || pause(ctx, attempt) != nil {
			return nil, o.brokenBody(ctx, err)
		}
	}
}

// brokenBody hides its cause from errors.Is, because a broken connection
// also gives io.ErrUnexpectedEOF, which our callers take for a truncated file.
func (o object) brokenBody(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("read %s: the download broke off: %s", o.uri, err.Error())
}

type bucketReader struct {
	object
	ctx     context.Context
	size    int64
	version atomic.Pointer[string] // of the first reply
}

func (r *bucketReader) Size() int64  { return r.size }
func (r *bucketReader) Close() error { return nil }

func (r *bucketReader) Stamp() string {
	if version := r.version.Load(); version != nil {
		return objectStamp(r.size, *version)
	}
	return ""
}

// pin reports whether version is the one that this reader has seen so far,
// so that ranges of two versions of an object are never mixed.
func (r *bucketReader) pin(version string) bool {
	return version == "" || r.version.CompareAndSwap(nil, &version) || *r.version.Load() == version
}

func (r *bucketReader) ReadAt(p []byte, offset int64) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	if offset < 0 {
		return 0, fmt.Errorf("read %s: negative offset %d", r.uri, offset)
	}
	n := int(max(0, min(int64(len(p)), r.size-offset)))
	if err := r.readPieces(p[:n], offset); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, shortRead(r.uri, len(p), offset)
	}
	return n, nil
}

func (r *bucketReader) readPieces(p []byte, offset int64) error {
	if len(p) <= readPieceBytes {
		return r.readPiece(r.ctx, p, offset)
	}
	group, ctx := errgroup.WithContext(r.ctx)
	group.SetLimit(readConcurrency)
	for start := 0; start < len(p); start += readPieceBytes {
		group.Go(func() error {
			return r.readPiece(ctx, p[start:min(start+readPieceBytes, len(p))], offset+int64(start))
		})
	}
	return group.Wait()
}

// readPiece resumes a broken download where it stopped.
func (r *bucketReader) readPiece(ctx context.Context, p []byte, offset int64) error {
	for attempt := 1; len(p) > 0; attempt++ {
		n, broken, err := r.download(ctx, p, offset)
		if !broken {
			return err
		}
		if attempt == bodyAttempts || pause(ctx, attempt) != nil {
			return r.brokenBody(ctx, err)
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

func (r *bucketReader) download(ctx context.Context, p []byte, offset int64) (n int, broken bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, readPieceTimeout)
	defer cancel()
	body, err := r.openStored(ctx, offset, int64(len(p)))
	if replyOf(err).status == http.StatusRequestedRangeNotSatisfiable {
		return 0, false, shortRead(r.uri, len(p), offset)
	} else if err != nil {
		return 0, errors.Is(err, context.DeadlineExceeded), r.failLookup(ctx, "read", err)
	}
	defer body.Close()
	if !r.pin(versionOf(body.As)) {
		return 0, false, r.replaced()
	}
	// A caller's size may cover only the part that it wants, so a larger one is questioned only at the object's start.
	if body.Size() < r.size || body.Size() > r.size && offset == 0 {
		if err := r.checkSize(ctx, body); err != nil {
			return 0, false, err
		}
	}
	if body.Size() < offset+int64(len(p)) {
		return 0, false, shortRead(r.uri, len(p), offset)
	}
	if n, err = readBody(body, p); errors.Is(err, errLongBody) {
		return 0, false, r.notAsStored()
	}
	return n, err != nil, err
}

// checkSize refuses a reply that is cut from something of another size than the stored object.
func (r *bucketReader) checkSize(ctx context.Context, body *blob.Reader) error {
	attrs, err := r.attributes(ctx)
	switch {
	case err != nil || attrs.Size == body.Size():
		return err
	case !r.pin(versionOf(attrs.As)):
		return r.replaced()
	}
	return r.notAsStored()
}

func (r *bucketReader) replaced() error {
	return failure.InputChanged.Errorf("%s was replaced while it was being read", r.uri)
}
