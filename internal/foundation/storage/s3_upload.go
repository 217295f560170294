package storage

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/encoding/httpbinding"
	"golang.org/x/sync/errgroup"
)

// s3CopyPartBytes is well below the 5 GiB that one request may copy, so that replies come in time,
// and large enough for an object of 5 TiB.
const s3CopyPartBytes = 640 << 20

type s3Uploader struct {
	client        *s3.Client
	bucket        *string
	encryption    types.ServerSideEncryption
	kmsKey        *string
	copyPartBytes int64
}

func (u s3Uploader) put(ctx context.Context, t target, data []byte, ifAbsent bool) error {
	input := &s3.PutObjectInput{
		Bucket: u.bucket, Key: &t.name, Body: bytes.NewReader(data),
		ContentType: aws.String(contentType), Metadata: t.metadata(),
		ServerSideEncryption: u.encryption, SSEKMSKeyId: u.kmsKey,
	}
	if ifAbsent {
		input.IfNoneMatch = aws.String("*")
	}
	_, err := u.client.PutObject(ctx, input)
	return err
}

func (u s3Uploader) begin(ctx context.Context, t target, _ WriteOptions) (upload, error) {
	return u.create(ctx, t)
}

func (u s3Uploader) create(ctx context.Context, t target) (*s3Upload, error) {
	started := &s3Upload{s3Uploader: u, key: &t.name, parts: map[int]types.CompletedPart{}}
	if u.client.Options().RequestChecksumCalculation == aws.RequestChecksumCalculationWhenSupported {
		started.checksum = types.ChecksumAlgorithmCrc32
	}
	// An upload whose ID we never learn cannot be aborted, so this request outlasts a cancellation briefly.
	ctx, cancel := withGrace(ctx)
	defer cancel()
	created, err := u.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
		Bucket: u.bucket, Key: &t.name, ChecksumAlgorithm: started.checksum,
		ContentType: aws.String(contentType), Metadata: t.metadata(),
		ServerSideEncryption: u.encryption, SSEKMSKeyId: u.kmsKey,
	})
	if err != nil {
		return nil, err
	}
	started.id = created.UploadId
	return started, nil
}

func (u s3Uploader) copy(ctx context.Context, t target, src string, size int64) error {
	source := aws.String(httpbinding.EscapePath(*u.bucket+"/"+src, false))
	if size <= u.copyPartBytes {
		_, err := u.client.CopyObject(ctx, &s3.CopyObjectInput{
			Bucket: u.bucket, Key: &t.name, CopySource: source, ServerSideEncryption: u.encryption, SSEKMSKeyId: u.kmsKey,
		})
		return err
	}
	upload, err := u.create(ctx, t)
	if err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(DefaultConcurrency)
	parts := int((size-1)/u.copyPartBytes + 1)
	for index := range parts {
		start := int64(index) * u.copyPartBytes
		group.Go(func() error { return upload.copyPart(groupCtx, index, source, start, min(start+u.copyPartBytes, size)) })
	}
	if err = group.Wait(); err == nil {
		err = upload.complete(ctx, parts)
	}
	if err != nil {
		ctx, cancel := withGrace(ctx)
		defer cancel()
		upload.abort(ctx)
	}
	return err
}

type s3Upload struct {
	s3Uploader
	key, id  *string
	checksum types.ChecksumAlgorithm

	mu    sync.Mutex
	parts map[int]types.CompletedPart
}

func (*s3Upload) ordered() bool { return false }

func (u *s3Upload) send(ctx context.Context, index int, data []byte) error {
	sent, err := u.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: u.bucket, Key: u.key, UploadId: u.id, PartNumber: partNumber(index),
		Body: bytes.NewReader(data), ChecksumAlgorithm: u.checksum,
	})
	if err != nil {
		return err
	}
	u.record(index, sent.ETag, sent.ChecksumCRC32)
	return nil
}

func (u *s3Upload) copyPart(ctx context.Context, index int, source *string, start, end int64) error {
	copied, err := u.client.UploadPartCopy(ctx, &s3.UploadPartCopyInput{
		Bucket: u.bucket, Key: u.key, UploadId: u.id, PartNumber: partNumber(index),
		CopySource: source, CopySourceRange: aws.String(fmt.Sprintf("bytes=%d-%d", start, end-1)),
	})
	if err != nil {
		return err
	}
	if copied.CopyPartResult == nil {
		return fmt.Errorf("the reply to copying part %d is empty", index+1)
	}
	u.record(index, copied.CopyPartResult.ETag, copied.CopyPartResult.ChecksumCRC32)
	return nil
}

func (u *s3Upload) record(index int, etag, checksum *string) {
	part := types.CompletedPart{PartNumber: partNumber(index), ETag: etag}
	if u.checksum != "" {
		part.ChecksumCRC32 = checksum
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.parts[index] = part
}

func partNumber(index int) *int32 { return aws.Int32(int32(index + 1)) }

func (u *s3Upload) complete(ctx context.Context, count int) error {
	parts := make([]types.CompletedPart, count)
	for i := range parts {
		parts[i] = u.parts[i]
	}
	_, err := u.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: u.bucket, Key: u.key, UploadId: u.id, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return err
}

func (u *s3Upload) abort(ctx context.Context) {
	_, _ = u.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: u.bucket, Key: u.key, UploadId: u.id})
}
