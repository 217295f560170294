package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

const (
	contentType = "application/octet-stream"
	// writeIDKey is the metadata that tells our own write from another with the same bytes.
	writeIDKey = "lanceflowwrite"
	// conflictAttempts bounds the tries while another conditional write to the same key is in flight.
	conflictAttempts = 12
	// grace is how long the requests that prevent leftovers may run once the caller has been cancelled.
	grace = 10 * time.Second
)

func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return lasting, func() { stop(); cancel() }
}

// target is one write of one object.
type target struct {
	name    string
	writeID string
}

func (o object) newTarget() target { return target{o.name, uuid.NewString()} }

func (t target) metadata() map[string]string { return map[string]string{writeIDKey: t.writeID} }

// uploader sends objects to one bucket. For S3 and Azure it calls the SDK under gocloud's driver,
// whose own S3 writer takes the memory for all parts at once and leaks the upload when it is cancelled.
type uploader interface {
	put(ctx context.Context, t target, data []byte, ifAbsent bool) error
	begin(ctx context.Context, t target, options WriteOptions) (upload, error)
	copy(ctx context.Context, t target, src string, size int64) error
}

// upload is an object that is being sent in parts.
type upload interface {
	// ordered reports that each part must be sent before the next.
	ordered() bool
	send(ctx context.Context, index int, data []byte) error
	complete(ctx context.Context, parts int) error
	abort(ctx context.Context)
}

// landed reports whether a write that seemed to fail is what the key holds, because only its reply was lost.
func (o object) landed(ctx context.Context, t target) (bool, error) {
	attrs, err := o.attributes(ctx)
	return err == nil && attrs.Metadata[writeIDKey] == t.writeID, err
}

func (s *bucketStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	o, err := s.object(ctx, key)
	if err != nil {
		return err
	}
	if err := o.requireConditions(ctx); err != nil {
		return err
	}
	return o.putIfAbsent(ctx, data)
}

func (o object) putIfAbsent(ctx context.Context, data []byte) error {
	t := o.newTarget()
	for attempt := 1; ; attempt++ {
		err := o.uploader.put(ctx, t, data, true)
		if err == nil {
			return nil
		}
		r := replyOf(err)
		exists := r.status == http.StatusPreconditionFailed || r.hasCode("BlobAlreadyExists")
		ours, lookupErr := o.landed(ctx, t)
		absent := errors.Is(lookupErr, fs.ErrNotExist)
		switch {
		case ours:
			return nil
		case exists && !absent, r.status == http.StatusConflict && lookupErr == nil:
			return &fs.PathError{Op: "create", Path: o.uri, Err: fs.ErrExist}
		case errors.Is(lookupErr, errNoBucket):
			return lookupErr
		case !exists && r.status != http.StatusConflict, attempt == conflictAttempts:
			return o.fail("create", err)
		}
		// The other write is still in flight, or failed, or its object is gone again.
		if err := pause(ctx, attempt); err != nil {
			return err
		}
	}
}

// requireConditions refuses a server that ignores the condition, and so would lose commits silently.
// It creates a scratch object beside o repeatedly, before anything that matters is at stake.
func (o object) requireConditions(ctx context.Context) error {
	if !o.unfamiliar || o.honoursIfAbsent.Load() {
		return nil
	}
	return o.probing.run(ctx, func() error {
		if o.honoursIfAbsent.Load() {
			return nil
		}
		scratch := o
		dir, name := path.Split(o.name)
		scratch.name = dir + tempName(name)
		defer func() {
			ctx, cancel := withGrace(ctx)
			defer cancel()
			_ = o.bucket.Delete(ctx, scratch.name)
		}()
		// The second could succeed honestly, if someone's clean-up removed the first.
		for range 3 {
			if err := scratch.putIfAbsent(ctx, []byte("probe")); errors.Is(err, fs.ErrExist) {
				o.honoursIfAbsent.Store(true)
				return nil
			} else if err != nil {
				return err
			}
		}
		return failure.Unsupported.Errorf("create %s: the store ignores conditional writes, so commits to it could be lost", o.uri)
	})
}

func (s *bucketStore) Copy(ctx context.Context, dst, src string) error {
	to, err := s.object(ctx, dst)
	if err != nil {
		return err
	}
	info, err := s.Stat(ctx, src)
	if err != nil || dst == src {
		return err
	}
	if err := to.uploader.copy(ctx, to.newTarget(), joinKey(s.root.Path, src), info.Size); err != nil {
		if _, err := s.Stat(ctx, src); errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return to.fail("copy to", err)
	}
	return nil
}

func (s *bucketStore) Create(ctx context.Context, key string, options WriteOptions) (Writer, error) {
	options = options.withDefaults()
	limits := location.LimitsOf(s.root.String())
	if options.PartBytes < limits.MinBytes || options.PartBytes > limits.MaxBytes {
		return nil, failure.Invalid.Errorf("%s: a part must have from %d to %d bytes there, not %d",
			s.URI(key), limits.MinBytes, limits.MaxBytes, options.PartBytes)
	}
	o, err := s.object(ctx, key)
	if err != nil {
		return nil, err
	}
	w := &bucketWriter{object: o, target: o.newTarget(), options: options, maxParts: limits.MaxParts}
	w.ctx, w.cancel = context.WithCancel(ctx)
	return w, nil
}

// bucketWriter sends an object that fits one part in one request, and holds only as much as it was given.
// A larger one takes a buffer for each part in flight, and one that is filling.
type bucketWriter struct {
	object
	target   target
	options  WriteOptions
	maxParts int64
	ctx      context.Context
	cancel   context.CancelFunc

	filling  []byte
	upload   upload // nil until a second part is certain
	parts    int
	sending  *errgroup.Group
	partsCtx context.Context
	err      error // sticky
}

// partBuffers recycles whole parts between writers.
var partBuffers sync.Pool

func newPartBuffer(size int64) []byte {
	if buffer, ok := partBuffers.Get().(*[]byte); ok && int64(cap(*buffer)) == size {
		return (*buffer)[:0]
	}
	return make([]byte, 0, size)
}

func (w *bucketWriter) Write(p []byte) (int, error) {
	size := len(p)
	for w.check() == nil && len(p) > 0 {
		if int64(len(w.filling)) == w.options.PartBytes {
			if w.err = w.sendPart(); w.err == nil {
				w.filling = newPartBuffer(w.options.PartBytes)
			}
			continue
		}
		n := int(min(int64(len(p)), w.options.PartBytes-int64(len(w.filling))))
		if needed := len(w.filling) + n; needed > cap(w.filling) {
			capacity := min(int64(max(needed, 4*cap(w.filling))), w.options.PartBytes)
			w.filling = append(make([]byte, 0, capacity), w.filling...)
		}
		w.filling, p = append(w.filling, p[:n]...), p[n:]
	}
	return size - len(p), w.err
}

func (w *bucketWriter) check() error {
	if w.err == nil {
		w.err = w.ctx.Err()
	}
	return w.err
}

// sendPart waits while the configured number of parts are in flight.
func (w *bucketWriter) sendPart() error {
	if w.upload == nil {
		upload, err := w.uploader.begin(w.ctx, w.target, w.options)
		if err != nil {
			return w.fail("write", err)
		}
		w.upload = upload
		w.sending, w.partsCtx = errgroup.WithContext(w.ctx)
		if w.sending.SetLimit(w.options.Concurrency); upload.ordered() {
			w.sending.SetLimit(1)
		}
	}
	if w.maxParts > 0 && int64(w.parts) == w.maxParts {
		return failure.Invalid.Errorf("write %s: it needs more than the store's %d parts of %d bytes: raise multipart_part_bytes",
			w.uri, w.maxParts, w.options.PartBytes)
	}
	index, data := w.parts, w.filling
	w.parts, w.filling = w.parts+1, nil
	w.sending.Go(func() error {
		if err := w.upload.send(w.partsCtx, index, data); err != nil {
			return err // the HTTP client may still be reading data
		}
		partBuffers.Put(&data)
		return nil
	})
	if w.partsCtx.Err() != nil {
		if err := w.sending.Wait(); err != nil {
			return w.fail("write", err)
		}
	}
	return w.ctx.Err()
}

func (w *bucketWriter) Commit() error {
	defer w.Abort()
	if err := w.check(); err != nil {
		return err
	}
	var err error
	if w.upload == nil {
		err = w.uploader.put(w.ctx, w.target, w.filling, false)
	} else {
		if err := w.sendPart(); err != nil {
			return err
		}
		if err := w.sending.Wait(); err != nil {
			return w.fail("write", err)
		}
		err = w.upload.complete(w.ctx, w.parts)
	}
	if err != nil {
		if ours, lookupErr := w.landed(w.ctx, w.target); errors.Is(lookupErr, errNoBucket) {
			return lookupErr
		} else if !ours {
			return w.fail("write", err)
		}
	}
	w.upload = nil
	return nil
}

func (w *bucketWriter) Abort() {
	w.cancel()
	if w.upload != nil {
		_ = w.sending.Wait()
		ctx, cancel := withGrace(w.ctx)
		defer cancel()
		w.upload.abort(ctx)
	}
	w.upload, w.filling, w.err = nil, nil, fmt.Errorf("write %s: %w", w.uri, errFinished)
}
