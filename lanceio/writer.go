package lanceio

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// WrittenFile is the record of a data file that is stored but not yet committed. It travels as JSON.
type WrittenFile struct {
	Name string `json:"name"`
	Rows int64  `json:"rows"`
	Size int64  `json:"size"`
	// FieldIDs and ColumnIndices pair Lance's field ids with the file's columns.
	FieldIDs      []int32 `json:"field_ids"`
	ColumnIndices []int32 `json:"column_indices"`
	// BaseID is nil for a file in the dataset's own folder.
	BaseID *uint32 `json:"base_id,omitempty"`
	// Fragment is the one that a file of new columns belongs to.
	Fragment uint64 `json:"fragment,omitempty"`
	// FirstNewField is where the ids of the new columns start. The commit may number them anew.
	FirstNewField int32 `json:"first_new_field,omitempty"`
	// RowIDs and CreatedAt are what updated rows keep in a dataset with stable row ids, in Lance's encoding.
	RowIDs    []byte `json:"row_ids,omitempty"`
	CreatedAt []byte `json:"created_at,omitempty"`
	// Sidecars counts the files of Blob V2 values beside this one, and SidecarBytes is their total size.
	Sidecars     int   `json:"sidecars,omitempty"`
	SidecarBytes int64 `json:"sidecar_bytes,omitempty"`
	// UpdatedAt is what compacted rows keep too.
	UpdatedAt []byte `json:"updated_at,omitempty"`
}

func writtenFiles(files []write.File) []WrittenFile {
	return convert(files, func(f write.File) WrittenFile { return WrittenFile(f) })
}

func storedFiles(files []WrittenFile) []write.File {
	return convert(files, func(f WrittenFile) write.File { return write.File(f) })
}

// WriterOptions tunes one [Writer]. The zero value selects the defaults.
type WriterOptions struct {
	// UploadPartBytes (5 MiB) and UploadConcurrency (32) shape multipart uploads. A file of new rows ends before it
	// would reach the store's limit on parts, and a file of new columns gets larger parts if it needs them.
	UploadPartBytes   int64
	UploadConcurrency int
	// MaxBufferedBytes bounds the column data that waits to fill a page.
	MaxBufferedBytes int64
	// ExpectedBytes is an upper estimate of a file of new columns. Without it, the first batch serves as a sample.
	ExpectedBytes int64
	// Sequence is this writer's number among those of its plan. It decides which target base gets its first file.
	Sequence int
	// Allocator provides the memory for casts. Nil means the default one.
	Allocator memory.Allocator
}

// Writer writes data files for a [WritePlan]. It is not safe for concurrent use.
type Writer struct{ writer *write.Writer }

// NewWriter starts writing new rows, to files named namePrefix-0.lance, namePrefix-1.lance and so on.
// The prefix must be unique to this writer, a retry included, and consist of letters, digits, dots, dashes and
// underscores. The writer stops working when ctx ends.
func (p *WritePlan) NewWriter(ctx context.Context, namePrefix string, options WriterOptions) (*Writer, error) {
	return wrapWriter(p.plan.NewWriter(ctx, namePrefix, write.WriterOptions(options)))
}

// NewColumnWriter is [WritePlan.NewWriter] for [AddColumns]. It writes the one file of a fragment of the read version,
// and must be given exactly that fragment's PhysicalRows, with any value, such as null, in place of each deleted row.
func (p *WritePlan) NewColumnWriter(ctx context.Context, namePrefix string, fragmentID uint64, options WriterOptions) (*Writer, error) {
	return wrapWriter(p.plan.NewColumnWriter(ctx, namePrefix, fragmentID, write.WriterOptions(options)))
}

func wrapWriter(w *write.Writer, err error) (*Writer, error) {
	if err != nil {
		return nil, err
	}
	return &Writer{w}, nil
}

// Write adds a batch, which the caller may release afterwards. Its columns are matched with [WritePlan.Schema] by name
// and cast without loss. A blob may be given as a reference, such as a scan returns, whose bytes are then streamed.
// After an error, the writer accepts nothing more.
func (w *Writer) Write(batch arrow.RecordBatch) error { return w.writer.Write(batch) }

// Close stores the last file durably and returns the records of all. Without rows there are none.
// If it fails, it removes the files.
func (w *Writer) Close() ([]WrittenFile, error) {
	files, err := w.writer.Close()
	return writtenFiles(files), err
}

// Abort removes the writer's files. It does nothing after Close, so it can be deferred.
func (w *Writer) Abort() { w.writer.Abort() }
