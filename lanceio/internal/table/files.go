package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// DataDir opens the folder of the data files in a base, or of the dataset's own for nil.
func (t *Table) DataDir(ctx context.Context, base *tablepb.BasePath) (storage.Store, error) {
	if base == nil {
		return t.data, nil
	}
	store, err := t.root(ctx, base)
	if err != nil || !base.IsDatasetRoot {
		return store, err
	}
	return storage.Sub(store, manifest.DataDir), nil
}

func (t *Table) root(ctx context.Context, base *tablepb.BasePath) (storage.Store, error) {
	if base == nil {
		return t.Store, nil
	}
	return t.access.external(ctx, base.Path)
}

// DataURI returns the location of a file in the folder of [Table.DataDir].
func (t *Table) DataURI(base *tablepb.BasePath, name string) string {
	switch {
	case base == nil:
		return t.data.URI(name)
	case base.IsDatasetRoot:
		return location.Join(base.Path, manifest.DataDir, name)
	}
	return location.Join(base.Path, name)
}

// BaseOf resolves a file's base id. The result is nil for a file in the dataset's own folder.
func (t *Table) BaseOf(m *manifest.Manifest, id *uint32) (*tablepb.BasePath, error) {
	if id == nil {
		return nil, nil
	}
	if base := m.Base(*id); base != nil {
		return base, nil
	}
	return nil, failure.BadInput.Errorf("version %d of %s has a file in the unknown base %d", m.Version, t.URI, *id)
}

// OpenData prepares reads of a data file, and returns its URI too.
func (t *Table) OpenData(ctx context.Context, m *manifest.Manifest, file *tablepb.DataFile) (storage.Reader, string, error) {
	base, err := t.BaseOf(m, file.BaseId)
	if err != nil {
		return nil, "", err
	}
	dir, err := t.DataDir(ctx, base)
	if err != nil {
		return nil, "", err
	}
	reader, err := dir.Open(ctx, file.Path, max(int64(file.Size), 0))
	return reader, dir.URI(file.Path), err
}

// Deletions returns the physical offsets of a fragment's deleted rows.
func (t *Table) Deletions(ctx context.Context, m *manifest.Manifest, f *tablepb.Fragment) (*roaring.Bitmap, error) {
	if f.Deletions == nil {
		return roaring.New(), nil
	}
	base, err := t.BaseOf(m, f.Deletions.BaseId)
	if err != nil {
		return nil, err
	}
	root, err := t.root(ctx, base)
	if err != nil {
		return nil, err
	}
	key := manifest.DeletionKey(f)
	data, err := storage.ReadAll(ctx, root, key)
	if err != nil {
		return nil, err
	}
	deleted, err := manifest.DecodeDeletions(data, f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", root.URI(key), err)
	}
	return deleted, nil
}

// AppendLiveOffsets appends the physical offsets of a fragment's live rows, in order.
func (t *Table) AppendLiveOffsets(ctx context.Context, m *manifest.Manifest, f *tablepb.Fragment, offsets []uint64) ([]uint64, error) {
	deleted, err := t.Deletions(ctx, m, f)
	if err != nil {
		return nil, t.ExplainMissing(ctx, m, err)
	}
	for offset := range roaring.Values(roaring.Flip(deleted, 0, f.PhysicalRows)) {
		offsets = append(offsets, uint64(offset))
	}
	return offsets, nil
}

// RowIDs returns the stable ids of a fragment's rows.
func (t *Table) RowIDs(ctx context.Context, f *tablepb.Fragment) (*manifest.RowIDs, error) {
	data, err := t.sequence(ctx, f.GetInlineRowIds(), f.GetExternalRowIds())
	if err != nil {
		return nil, err
	}
	ids, err := manifest.DecodeRowIDs(data, f.PhysicalRows)
	if err != nil {
		return nil, fmt.Errorf("fragment %d of %s: %w", f.Id, t.URI, err)
	}
	return ids, nil
}

// LookUpCreation replaces ascending physical offsets with the versions in which their rows were created.
func (t *Table) LookUpCreation(ctx context.Context, f *tablepb.Fragment, offsets []uint64) error {
	return t.lookUpVersions(ctx, f, f.GetInlineCreatedAt(), f.GetExternalCreatedAt(), offsets)
}

// LookUpUpdate is [Table.LookUpCreation] for the versions in which they were last changed.
func (t *Table) LookUpUpdate(ctx context.Context, f *tablepb.Fragment, offsets []uint64) error {
	return t.lookUpVersions(ctx, f, f.GetInlineUpdatedAt(), f.GetExternalUpdatedAt(), offsets)
}

func (t *Table) lookUpVersions(ctx context.Context, f *tablepb.Fragment, inline []byte, external *tablepb.FileRange, offsets []uint64) error {
	data, err := t.sequence(ctx, inline, external)
	if err != nil {
		return err
	}
	if err := manifest.LookUpVersions(data, f.PhysicalRows, offsets); err != nil {
		return fmt.Errorf("fragment %d of %s: %w", f.Id, t.URI, err)
	}
	return nil
}

// sequence returns a fragment's row ids or versions, which a manifest holds or points to.
func (t *Table) sequence(ctx context.Context, inline []byte, external *tablepb.FileRange) ([]byte, error) {
	if external == nil {
		return inline, nil
	}
	file, err := storage.ReadAll(ctx, t.Store, external.Path)
	if err != nil {
		return nil, err
	}
	if size := uint64(len(file)); external.Offset > size || external.Size > size-external.Offset {
		return nil, failure.BadInput.Errorf("%s is too short for the row ids or versions that the manifest expects in it", t.Store.URI(external.Path))
	}
	return file[external.Offset:][:external.Size], nil
}

// ExplainMissing marks the absence of a file that a version names, and says whether clean-up took the whole version.
func (t *Table) ExplainMissing(ctx context.Context, m *manifest.Manifest, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if l, listErr := t.List(ctx); listErr == nil && !l.Has(m.Version) {
		return failure.InputChanged.Errorf("version %d of %s %w, having been removed while it was read: %w", m.Version, t.URI, ErrNotFound, err)
	}
	return failure.BadInput.Wrap(err)
}
