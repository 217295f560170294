package dataset

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio"
)

// Source is what all the shards of a plan share: the format, the schema, the columns, the filter and a Lance
// dataset's version. Its JSON does not grow with the number of files. It is safe for concurrent use, and
// reads a Lance manifest only once, so keep it for as long as there are shards to read.
type Source struct {
	data  sourceData
	query *query

	mu     sync.Mutex
	origin origin
}

type sourceData struct {
	PlanVersion int                     `json:"version"`
	Format      Format                  `json:"format"`
	Schema      []byte                  `json:"schema"`
	Declared    bool                    `json:"declared,omitempty"`
	Text        format.Text             `json:"text,omitzero"`
	Bases       map[string]format.Basis `json:"bases,omitempty"`
	// Checked is set if planning has read all the text.
	Checked bool `json:"checked,omitempty"`
	selection
	TableURI        string `json:"table,omitempty"`
	TableVersion    uint64 `json:"table_version,omitempty"`
	IgnoreDeletions bool   `json:"ignore_deletions,omitempty"`
}

func newSource(o origin, q *query, ignoreDeletions bool) *Source {
	s := &Source{query: q, origin: o, data: sourceData{
		PlanVersion: planVersion, Format: o.format, Declared: o.declared != nil, Text: o.text, Bases: q.bases, selection: q.selection,
		TableVersion: o.version(), IgnoreDeletions: ignoreDeletions,
	}}
	if o.table != nil {
		s.data.TableURI = o.table.URI()
	}
	return s
}

// Schema returns the schema of the shards' batches.
func (s *Source) Schema() *arrow.Schema { return s.query.output }

// Format returns the format of what it reads.
func (s *Source) Format() Format { return s.data.Format }

// Version returns the pinned version of a Lance dataset, and 0 for files.
func (s *Source) Version() uint64 { return s.data.TableVersion }

// TableURI returns the location of a Lance dataset, and "" for files. For a tag on a branch, it is the branch's folder.
func (s *Source) TableURI() string { return s.data.TableURI }

// MarshalJSON implements [json.Marshaler]. It fails for a dataset that was opened with [Options.Bucket],
// which another process could not reach.
func (s *Source) MarshalJSON() ([]byte, error) {
	if s.origin.locator.Bucket != nil {
		return nil, errors.New("a source in the caller's own bucket cannot be stored: open it by URI")
	}
	data := s.data
	data.Schema = arrowx.MarshalSchema(s.query.schema)
	return json.Marshal(data)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Source) UnmarshalJSON(encoded []byte) error {
	var data sourceData
	if err := json.Unmarshal(encoded, &data); err != nil {
		return err
	}
	if err := checkPlanVersion(data.PlanVersion); err != nil {
		return err
	}
	if !data.Format.isKnown() {
		return failure.Unsupported.Errorf("the plan has the unknown format %q", data.Format)
	}
	schema, err := arrowx.UnmarshalSchema(data.Schema)
	if err != nil {
		return err
	}
	q, err := newQuery(data.selection, schema)
	if err != nil {
		return err
	}
	data.Schema, q.bases = nil, data.Bases
	s.data, s.query, s.origin = data, q, origin{format: data.Format, text: data.Text}
	if data.Declared {
		s.origin.declared = schema
	}
	return nil
}

// Key returns a digest of all that decides a shard's rows: its inputs and their stamps, its ranges, its share of
// MaxRows, the columns, the filter, their types and how text is written. It leaves out the batch size and a Lance dataset's version
// number, so a result that was computed under the same key in an earlier plan is still right.
func (s *Source) Key(shard Shard) string {
	digest := sha256.New()
	fmt.Fprintf(digest, "%d %s %q %q\n", planVersion, s.data.Format, s.data.TableURI, s.data.Filter.String())
	for _, schema := range []*arrow.Schema{s.query.output, s.query.filtered} {
		for _, field := range schema.Fields() {
			fmt.Fprintf(digest, "%q %q %t,", field.Name, arrowx.FormatType(field.Type), field.Nullable)
		}
		fmt.Fprintln(digest)
	}
	if !s.data.Text.IsZero() {
		_ = json.NewEncoder(digest).Encode(s.data.Text) // strings and numbers cannot fail
	}
	digest.Write(shard.identity(s.data.IgnoreDeletions))
	return hex.EncodeToString(digest.Sum(nil)[:16])
}

// ReadOptions steers [Source.Read].
type ReadOptions struct {
	// RowAddress appends the uint64 column __source_row_id, with each row's address in a Lance dataset.
	RowAddress bool
	// BatchBytes and ReadAheadBytes lower, and never raise, the size of a batch and what is fetched before
	// it is needed. Zero keeps the format's own choice. Parquet columns whose open pages would take more than
	// three times ReadAheadBytes pass through a temporary file.
	BatchBytes, ReadAheadBytes int64
	Allocator                  memory.Allocator
}

// Read streams one of the source's shards. The reader fails if an input is no longer what was planned.
func (s *Source) Read(ctx context.Context, shard Shard, options ReadOptions) (*Reader, error) {
	if options.RowAddress && s.data.TableURI == "" {
		return nil, failure.Invalid.Errorf("only the rows of a Lance dataset have addresses")
	}
	if options.RowAddress && s.query.schema.HasField(rowAddressColumn) {
		return nil, failure.Invalid.Errorf("%s has a column named %s, which is reserved", s.data.TableURI, rowAddressColumn)
	}
	o, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	if o.table != nil {
		columns := s.query.neededColumns()
		for _, p := range shard.data.Pieces {
			if o.table.Fingerprint(p.ID, columns) != p.Stamp {
				return nil, failure.InputChanged.Errorf("fragment %d in version %d of %s is not the one that was planned", p.ID, s.Version(), s.data.TableURI)
			}
		}
	}
	pieces, err := shard.pieces()
	if err != nil {
		return nil, err
	}
	return newReader(ctx, func(context.Context) (*scan, error) {
		return &scan{
			origin: o, query: s.query, pieces: pieces, limit: shard.data.Limit, options: options,
		}, nil
	}), nil
}

func (s *Source) open(ctx context.Context) (origin, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.data.TableURI != "" && s.origin.table == nil {
		table, err := format.OpenTable(ctx, s.origin.locator, s.data.TableURI, s.data.TableVersion, "")
		if errors.Is(err, lanceio.ErrNotFound) {
			return origin{}, failure.InputChanged.Errorf("the version that was planned is gone: %w", err)
		} else if err != nil {
			return origin{}, err
		}
		s.origin.table = table
	}
	if s.origin.recent == nil {
		s.origin.recent = &recentFiles{}
	}
	return s.origin, nil
}
