package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/lanceio"
)

// Report describes a source. Its JSON is what inspect --json prints.
type Report struct {
	URI    string `json:"uri"`
	Format string `json:"format"`
	// Rows is nil if only reading the data would tell.
	Rows  *int64 `json:"rows"`
	Bytes int64  `json:"bytes"`
	*Lance
	Schema     []Field     `json:"schema"`
	Partitions []Partition `json:"partitions"`
	Fragments  []Fragment  `json:"fragments"`
	Warnings   []string    `json:"warnings,omitempty"`
}

// Lance is what only a Lance dataset has.
type Lance struct {
	Version        uint64            `json:"version"`
	StorageVersion string            `json:"data_storage_version"`
	StableRowIDs   bool              `json:"stable_row_ids"`
	Config         map[string]string `json:"config,omitempty"`
	Bases          []Base            `json:"bases,omitempty"`
	Tags           map[string]uint64 `json:"tags"`
	Versions       []Version         `json:"versions"`
	Indexes        []Index           `json:"indexes"`
	Due            Due               `json:"maintenance_due"`
}

// Base is a folder outside a Lance dataset that holds some of its files.
type Base struct {
	ID            uint32 `json:"id"`
	Name          string `json:"name,omitempty"`
	Path          string `json:"path"`
	IsDatasetRoot bool   `json:"is_dataset_root"`
}

// Version is one commit of a Lance dataset.
type Version struct {
	Version    uint64            `json:"version"`
	Time       time.Time         `json:"timestamp"`
	Rows       int64             `json:"rows"`
	Operation  string            `json:"operation"`
	UUID       string            `json:"transaction_uuid,omitempty"`
	Properties map[string]string `json:"transaction_properties,omitempty"`
}

// Field is a column.
type Field struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Nullable bool              `json:"nullable"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// Blob is set for a column of Lance blobs, whose type is that of the references to them.
	Blob bool `json:"blob,omitempty"`
	// MadeBy are the map steps from which its values derive, oldest first.
	MadeBy []provenance.Maker `json:"made_by,omitempty"`
}

// Partition is a key in the files' paths, with its values in order of appearance. Null is nil.
type Partition struct {
	Name   string    `json:"name"`
	Type   string    `json:"type"`
	Values []*string `json:"values"`
}

// Fragment is a file, which has a URI, or a fragment of a Lance dataset, which has an ID.
type Fragment struct {
	URI         string             `json:"uri,omitempty"`
	ID          *uint64            `json:"id,omitempty"`
	Rows        *int64             `json:"rows,omitempty"`
	DeletedRows *int64             `json:"deleted_rows,omitempty"`
	Bytes       int64              `json:"bytes"`
	Modified    time.Time          `json:"modified,omitzero"`
	Partition   map[string]*string `json:"partition,omitempty"`
	Files       []DataFile         `json:"files,omitempty"`
}

// DataFile holds some of a Lance fragment's columns.
type DataFile struct {
	URI     string   `json:"uri"`
	Size    int64    `json:"bytes"`
	Columns []string `json:"columns"`
}

// Describe reports on a source from its listing, manifests and footers.
func Describe(ctx context.Context, source Source) (*Report, error) {
	options, err := source.options()
	if err != nil {
		return nil, err
	}
	r := &Report{URI: source.URI, Format: string(dataset.Lance), Partitions: []Partition{}, Fragments: []Fragment{}}
	data, err := dataset.Open(ctx, []string{source.URI}, options)
	switch kind, _ := failure.KindOf(err); {
	case kind == failure.Unsupported && r.addLance(ctx, options) == nil:
		// Its rows cannot be read, as with a write-ahead log, but its manifests can.
		r.warn("rows are not counted, and those of fragments and versions may be too few: %v", err)
		r.Rows, err = nil, nil
	case err != nil:
		err = explainUnpublished(ctx, source.URI, err)
	case data.Version() != 0:
		err = r.addLance(ctx, options)
	default:
		r.Format = string(data.Format())
		r.addFiles(data)
		err = r.addFooters(ctx, data)
	}
	if err != nil {
		return nil, err
	}
	for _, fragment := range r.Fragments {
		r.Bytes += fragment.Bytes
	}
	return r, nil
}

func (r *Report) setSchema(schema *arrow.Schema) {
	r.Schema = make([]Field, schema.NumFields())
	for i, field := range schema.Fields() {
		r.Schema[i] = Field{Name: field.Name, Type: arrowx.FormatType(field.Type), Nullable: field.Nullable, Metadata: field.Metadata.ToMap()}
	}
}

func (r *Report) addLance(ctx context.Context, options dataset.Options) error {
	at := lanceio.AtVersion(options.Version)
	if options.Tag != "" {
		at = lanceio.AtTag(options.Tag)
	}
	table, err := lanceio.Open(ctx, r.URI, at)
	if err != nil {
		return err
	}
	r.Rows = new(table.NumRows())
	r.Lance = &Lance{Version: table.Version(), StorageVersion: table.StorageVersion(), StableRowIDs: table.HasStableRowIDs(), Config: table.Config()}
	r.setSchema(table.Schema())
	makers, blobs := provenance.Of(table), table.BlobColumns()
	for i, field := range r.Schema {
		r.Schema[i].MadeBy, r.Schema[i].Blob = makers[field.Name], slices.Contains(blobs, field.Name)
	}
	for _, base := range table.Bases() {
		r.Bases = append(r.Bases, Base(base))
	}
	for _, f := range table.Fragments() {
		fragment := Fragment{ID: &f.ID, Rows: new(f.PhysicalRows - f.DeletedRows), DeletedRows: &f.DeletedRows}
		for _, file := range f.Files {
			fragment.Files, fragment.Bytes = append(fragment.Files, DataFile(file)), fragment.Bytes+file.Size
		}
		r.Fragments = append(r.Fragments, fragment)
	}
	versions, err := table.Versions(ctx)
	if err != nil {
		return err
	}
	for _, v := range versions {
		v.Time = v.Time.UTC()
		r.Versions = append(r.Versions, Version(v))
	}
	if r.Tags, err = table.Tags(ctx); r.Tags == nil {
		r.Tags = map[string]uint64{}
	}
	r.findDue(ctx, table)
	r.findIndexes(ctx, table)
	return err
}

func (r *Report) addFiles(data *dataset.Dataset) {
	for _, key := range data.Partitions() {
		r.Partitions = append(r.Partitions, Partition{Name: key.Name, Type: arrowx.FormatType(key.Type)})
	}
	type keyValue struct {
		key, value string
		present    bool
	}
	seen := map[keyValue]bool{}
	for _, file := range data.Fragments() {
		fragment := Fragment{URI: file.URI, Bytes: file.Size, Modified: file.ModTime.UTC(), Partition: map[string]*string{}}
		if file.Rows >= 0 {
			fragment.Rows = &file.Rows
		}
		for k, key := range r.Partitions {
			value, present := file.Partition[key.Name]
			if fragment.Partition[key.Name] = nil; present {
				fragment.Partition[key.Name] = &value
			}
			if pair := (keyValue{key.Name, value, present}); !seen[pair] {
				seen[pair] = true
				r.Partitions[k].Values = append(r.Partitions[k].Values, fragment.Partition[key.Name])
			}
		}
		r.Fragments = append(r.Fragments, fragment)
	}
	if ignored := data.Ignored(); len(ignored) > 0 {
		r.warn("files that are not %s are ignored, such as %s (%d in all)", r.Format, ignored[0], len(ignored))
	}
}

// addFooters finds the schema and row count that a stage would. If the files
// are too many, or one is damaged or clashes, the first file's schema has to do.
func (r *Report) addFooters(ctx context.Context, data *dataset.Dataset) error {
	const maxFooters = 2000
	if len(r.Fragments) > maxFooters {
		r.warn("the schema is the first file's and rows are not counted, as there are over %d files; lanceflow plan reads them all", maxFooters)
	} else if err := r.addPlan(ctx, data); err == nil {
		return nil
	} else if _, permanent := failure.KindOf(err); !permanent {
		return err
	} else {
		r.warn("the schema is the first file's, as the files cannot be read together: %v", err)
	}
	schema, err := data.Schema(ctx)
	if err == nil {
		r.setSchema(schema)
	}
	return err
}

func (r *Report) addPlan(ctx context.Context, data *dataset.Dataset) error {
	scanner, err := data.Scanner(dataset.ScanOptions{})
	if err != nil {
		return err
	}
	plan, err := scanner.Plan(ctx, dataset.ShardOptions{NumShards: 1})
	if err != nil {
		return err
	}
	r.setSchema(plan.Source.Schema())
	total := int64(0)
	for _, shard := range plan.Shards {
		if shard.Rows() < 0 {
			return nil
		}
		total += shard.Rows()
	}
	r.Rows = &total
	return nil
}

func (r *Report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}
