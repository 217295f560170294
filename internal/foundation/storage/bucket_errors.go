package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const errNoObject = absence("no such object")

// reply is a server's refusal, without the SDK's wrapping.
type reply struct {
	status        int
	code, message string
}

func (r reply) Error() string {
	text := fmt.Sprintf("the store answered %d %s", r.status, cmp.Or(r.code, http.StatusText(r.status)))
	if message, _, _ := strings.Cut(r.message, "\n"); message != "" && message != http.StatusText(r.status) {
		text += ": " + message
	}
	return text
}

func (r reply) hasCode(codes ...string) bool { return slices.Contains(codes, r.code) }

// replyOf prefers an SDK's own error, because gocloud reports as "not found" a missing bucket,
// denied access on GCS and an unknown Azure host. It is zero when no server answered.
func replyOf(err error) reply {
	if err == nil {
		return reply{}
	}
	for _, cloud := range clouds {
		if r, ok := cloud.reply(err); ok {
			return r
		}
	}
	switch gcerrors.Code(err) {
	case gcerrors.NotFound:
		return reply{status: http.StatusNotFound}
	case gcerrors.FailedPrecondition:
		return reply{status: http.StatusPreconditionFailed}
	case gcerrors.PermissionDenied:
		return reply{status: http.StatusForbidden}
	}
	return reply{}
}

// classify shortens a driver's error and marks it if a retry cannot cure it.
func classify(err error) error {
	switch r := replyOf(err); {
	case r.status == 0:
		if network, ok := errors.AsType[*url.Error](err); ok {
			err = network.Err // the URL may hold a signature
		}
		// Callers would take these for statements about the object.
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the request failed: %s", err.Error())
		}
		return err
	case r.hasCode("NoSuchBucket", "ContainerNotFound"):
		return errNoBucket
	case r.hasCode("RequestTimeTooSkewed"):
		return r
	case r.status == http.StatusUnauthorized, r.status == http.StatusForbidden,
		r.hasCode("InvalidToken", "AuthorizationHeaderMalformed"):
		return Denied.Errorf("access denied: %w", r)
	case r.status == http.StatusNotImplemented:
		return failure.Unsupported.Wrap(r)
	case r.status == http.StatusMovedPermanently,
		r.hasCode("InvalidBucketName", "InvalidResourceName", "KeyTooLongError", "EntityTooSmall", "EntityTooLarge"):
		return failure.Invalid.Wrap(r)
	default:
		return r
	}
}

var errNoBucket = failure.Invalid.Errorf("the bucket does not exist")

// fail names the object in a driver's error, and classifies it.
func (o object) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", op, o.uri, classify(err))
}

// failLookup is fail for a request about an object that may be absent. A bare "not found"
// can mean that the whole bucket is missing, so it counts only once a listing has succeeded.
func (o object) failLookup(ctx context.Context, op string, err error) error {
	r := replyOf(err)
	if r.status != http.StatusNotFound {
		return o.fail(op, err)
	}
	if !o.exists.Load() && !r.hasCode("NoSuchKey", "BlobNotFound") {
		// S3 Express takes only a prefix that ends in a slash.
		if _, _, err := o.bucket.ListPage(ctx, blob.FirstPageToken, 1, &blob.ListOptions{Prefix: o.name + "/"}); err != nil {
			return o.failList(op, err)
		}
		o.exists.Store(true)
	}
	return &fs.PathError{Op: op, Path: o.uri, Err: errNoObject}
}

func (o object) failList(op string, err error) error {
	if replyOf(err).status == http.StatusNotFound {
		err = errNoBucket
	}
	return o.fail(op, err)
}
