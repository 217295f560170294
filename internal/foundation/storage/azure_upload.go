package storage

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	azblob "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

type azureUploader struct {
	client *container.Client
}

func azureMetadata(t target) map[string]*string { return map[string]*string{writeIDKey: &t.writeID} }

func (u azureUploader) put(ctx context.Context, t target, data []byte, ifAbsent bool) error {
	options := &blockblob.UploadOptions{Metadata: azureMetadata(t)}
	if ifAbsent {
		options.AccessConditions = &azblob.AccessConditions{
			ModifiedAccessConditions: &azblob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)},
		}
	}
	_, err := u.client.NewBlockBlobClient(t.name).Upload(ctx, streaming.NopCloser(bytes.NewReader(data)), options)
	return err
}

func (u azureUploader) begin(_ context.Context, t target, _ WriteOptions) (upload, error) {
	return azureUpload{u.client.NewBlockBlobClient(t.name), t}, nil
}

func (u azureUploader) copy(ctx context.Context, t target, src string, _ int64) error {
	dst := u.client.NewBlobClient(t.name)
	started, err := dst.StartCopyFromURL(ctx, u.client.NewBlobClient(src).URL(), nil)
	if err != nil {
		return err
	}
	status := started.CopyStatus
	for polls := 1; status != nil && *status == azblob.CopyStatusTypePending; polls++ {
		if err := pause(ctx, polls); err != nil {
			return err
		}
		properties, err := dst.GetProperties(ctx, nil)
		if err != nil {
			return err
		}
		status = properties.CopyStatus
	}
	if status != nil && *status != azblob.CopyStatusTypeSuccess {
		return fmt.Errorf("the copy ended as %s", *status)
	}
	return nil
}

type azureUpload struct {
	blob   *blockblob.Client
	target target
}

func (azureUpload) ordered() bool { return false }

// blockID has the same length for every block, as Azure requires, and differs between writers of one name.
func (u azureUpload) blockID(index int) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%s-%05d", u.target.writeID, index))
}

func (u azureUpload) send(ctx context.Context, index int, data []byte) error {
	_, err := u.blob.StageBlock(ctx, u.blockID(index), streaming.NopCloser(bytes.NewReader(data)), nil)
	return err
}

func (u azureUpload) complete(ctx context.Context, parts int) error {
	ids := make([]string, parts)
	for i := range ids {
		ids[i] = u.blockID(i)
	}
	_, err := u.blob.CommitBlockList(ctx, ids, &blockblob.CommitBlockListOptions{Metadata: azureMetadata(u.target)})
	return err
}

// abort has no request to send: Azure discards blocks that stay uncommitted.
func (azureUpload) abort(context.Context) {}
