package storage

import (
	"context"

	"gocloud.dev/blob"
)

// blobUploader writes through gocloud's portable writer, which leaves the parts to the driver.
type blobUploader struct {
	bucket *blob.Bucket
}

func writerOptions(t target) *blob.WriterOptions {
	return &blob.WriterOptions{ContentType: contentType, Metadata: t.metadata()}
}

func (u blobUploader) put(ctx context.Context, t target, data []byte, ifAbsent bool) error {
	options := writerOptions(t)
	options.IfNotExist = ifAbsent
	return u.bucket.WriteAll(ctx, t.name, data, options)
}

func (u blobUploader) begin(ctx context.Context, t target, tuning WriteOptions) (upload, error) {
	options := writerOptions(t)
	options.BufferSize, options.MaxConcurrency = int(tuning.PartBytes), tuning.Concurrency
	w, err := u.bucket.NewWriter(ctx, t.name, options)
	return &blobUpload{w}, err
}

func (u blobUploader) copy(ctx context.Context, t target, src string, _ int64) error {
	return u.bucket.Copy(ctx, t.name, src, nil)
}

type blobUpload struct {
	writer *blob.Writer // nil once closed
}

func (*blobUpload) ordered() bool { return true }

func (u *blobUpload) send(_ context.Context, _ int, data []byte) error {
	_, err := u.writer.Write(data)
	return err
}

func (u *blobUpload) complete(context.Context, int) error {
	writer := u.writer
	u.writer = nil
	return writer.Close()
}

// abort relies on the context given to begin having ended: otherwise closing would publish the object.
func (u *blobUpload) abort(context.Context) {
	if u.writer != nil {
		_ = u.writer.Close()
	}
}
