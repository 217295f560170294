package flow

import (
	"context"
	"io"
	"os"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// stagingStore keeps a new object in a temporary file, and uploads it only if it is committed.
type stagingStore struct{ storage.Store }

func (s stagingStore) Create(ctx context.Context, key string, options storage.WriteOptions) (storage.Writer, error) {
	file, err := os.CreateTemp("", "lanceflow-checkpoint-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // so that a killed worker leaves nothing, where the system allows it
	return &stagedObject{file, func() (storage.Writer, error) { return s.Store.Create(ctx, key, options) }}, nil
}

type stagedObject struct {
	*os.File
	create func() (storage.Writer, error)
}

func (o *stagedObject) Commit() error {
	defer o.Abort()
	if _, err := o.Seek(0, io.SeekStart); err != nil {
		return err
	}
	object, err := o.create()
	if err != nil {
		return err
	}
	defer object.Abort()
	if _, err := io.CopyBuffer(object, struct{ io.Reader }{o.File}, make([]byte, 1<<20)); err != nil {
		return err
	}
	return object.Commit()
}

func (o *stagedObject) Abort() {
	if o.Close() == nil {
		_ = os.Remove(o.Name())
	}
}
