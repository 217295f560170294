package sink

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/fileset"
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

func planFiles(ctx context.Context, write pipeline.Write, incoming *arrow.Schema, basis Basis, layout *Layout) error {
	if _, err := lanceio.Open(ctx, write.URI); err == nil {
		return failure.Conflict.Errorf("%s holds a Lance dataset, not a set of Lance files", write.URI)
	} else if !errors.Is(err, lanceio.ErrNotFound) {
		return err
	}
	set, err := fileset.Open(ctx, write.URI)
	if err != nil {
		return err
	}
	latest, err := set.Latest(ctx)
	if err != nil {
		return err
	}
	if err := checkMode(write, latest.Version != 0); err != nil {
		return err
	}
	if latest.Version == 0 {
		if foreign, err := set.HasParts(ctx); err != nil {
			return err
		} else if foreign {
			return failure.Conflict.Errorf("%s holds part-N.lance files but no %s; move them away, as a new set would take their names", write.URI, fileset.ManifestName)
		}
	}
	layout.FilesVersion = cmp.Or(basis.Version, latest.Version)
	if write.Mode.Kind != pipeline.ModeAppend {
		layout.Files, err = newFilesLayout(incoming, write.Params.DataStorageVersion)
		return err
	}
	layout.Files = &latest.Layout
	schema, err := arrowx.UnmarshalSchema(latest.Schema)
	if err != nil {
		return failure.BadInput.Errorf("the schema in %s of %s is damaged: %w", fileset.ManifestName, write.URI, err)
	}
	return checkAppend(write, incoming, &Forecast{Schema: schema, FileVersion: latest.FileVersion})
}

// newFilesLayout refuses what the version cannot store.
func newFilesLayout(incoming *arrow.Schema, version string) (*fileset.Layout, error) {
	version = fileVersion(version)
	trial, err := lanceio.NewFileWriter(io.Discard, incoming, version)
	if err != nil {
		return nil, err
	}
	defer trial.Abort()
	return &fileset.Layout{FileVersion: version, Schema: arrowx.MarshalSchema(trial.Schema())}, nil
}

// fileWriter writes one standalone file in the scratch folder, where it stays until the commit names it.
type fileWriter struct {
	sink   *Sink
	create func() (storage.Writer, error)
	object storage.Writer
	lance  *lanceio.FileWriter
	file   File
}

func (s *Sink) newFileWriter(ctx context.Context, attempt Attempt) (rowWriter, error) {
	store, err := storage.Open(ctx, attempt.Scratch)
	name := attempt.Name + ".lance"
	// The file cannot roll over, so its parts must suffice for a shard that grows a lot.
	upload := s.upload().SizedFor(attempt.Scratch, 16*attempt.InputBytes)
	return &fileWriter{sink: s, file: File{Name: name}, create: func() (storage.Writer, error) { return store.Create(ctx, name, upload) }}, err
}

// Write counts the bytes on their way to the object.
func (w *fileWriter) Write(data []byte) (int, error) {
	w.file.Size += int64(len(data))
	return w.object.Write(data)
}

func (w *fileWriter) write(batch arrow.RecordBatch) (err error) {
	if w.object == nil {
		if w.object, err = w.create(); err != nil {
			return err
		}
		buffer := lanceio.WithMaxBufferedBytes(int64(w.sink.write.IO.TargetBatchBytes))
		if w.lance, err = lanceio.NewFileWriter(w, w.sink.stored, w.sink.layout.Files.FileVersion, buffer); err != nil {
			return err
		}
	}
	w.file.Rows += batch.NumRows()
	return w.lance.Write(batch)
}

func (w *fileWriter) finish(output *Output) error {
	if w.object == nil {
		return nil
	}
	if err := w.lance.Close(); err != nil {
		return err
	}
	output.Files = []File{w.file}
	return w.object.Commit()
}

func (w *fileWriter) abort() {
	if w.lance != nil {
		w.lance.Abort()
	}
	if w.object != nil {
		w.object.Abort()
	}
}

func (s *Sink) commitFiles(ctx context.Context, commit Commit) (Landed, error) {
	if len(commit.Files) == 0 {
		return Landed{Version: s.layout.FilesVersion}, nil
	}
	set, err := fileset.Open(ctx, s.write.URI)
	if err != nil {
		return Landed{}, err
	}
	change := fileset.Change{UUID: commit.UUID, Properties: commit.Properties, Replace: s.write.Mode.Kind != pipeline.ModeAppend, Layout: *s.layout.Files}
	scratch := strings.TrimPrefix(commit.Scratch, s.write.URI+"/")
	for _, file := range commit.Files {
		change.Files = append(change.Files, fileset.File{Staged: scratch + "/" + file.Name, Rows: file.Rows, Size: file.Size})
	}
	version, err := set.Commit(ctx, change, s.layout.FilesVersion, func(latest *fileset.Manifest) error {
		if err := checkMode(s.write, latest.Version != 0); err != nil {
			return &Refusal{error: err}
		}
		if s.layout.FromTarget && latest.Version != s.layout.FilesVersion {
			// If its writer has died, the next run could not read that version either.
			return cmp.Or[error](set.Publish(ctx), &Refusal{error: failure.Conflict.Errorf(
				"conflict with version %d of %s: it changed the rows that this overwrite was computed from, and would be undone", latest.Version, s.write.URI)})
		}
		if !change.Replace && (latest.FileVersion != change.FileVersion || string(latest.Schema) != string(change.Schema)) {
			return &Refusal{error: failure.Conflict.Errorf("version %d of %s has replaced the columns that this append was written for", latest.Version, s.write.URI)}
		}
		return nil
	})
	return Landed{Version: version, Committed: true}, err
}
