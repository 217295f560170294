// Package dataset reads folders of Parquet, Arrow IPC, JSON Lines, CSV, WebDataset or Lance files, and Lance datasets,
// as one stream of Arrow record batches. It can also take each file of a folder for a row.
//
// [Open] finds the files and their Hive partitions. A [Scanner] adds columns and a filter, which skips
// whole files by their partitions and Parquet row groups by their statistics. It either streams, through
// a [Reader], or makes a [Plan] of shards that other processes read.
package dataset

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/dataset/internal/discover"
	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/hive"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

// Options steers [Open]. The zero value suits most sources.
type Options struct {
	// Format is taken from the files' names if it is empty.
	Format       Format
	Partitioning Partitioning
	// IncludeHidden also reads the files and folders whose names begin with a dot or an underscore.
	IncludeHidden bool
	// Schema replaces the one that would be read or inferred from the files. Values are converted to it without loss,
	// except that floats are rounded to narrower ones.
	Schema *arrow.Schema
	// Types declares some columns or partition keys as Schema would, and leaves the others to the files.
	Types []arrow.Field
	// CSV and Encoding, which names a character set such as windows-1252, say how text is written.
	CSV      CSVOptions
	Encoding string
	// Earlier holds the columns of files that were read before, as [Source.Columns] gave them. They keep their types,
	// and a file that does not fit is an error that names it. It has no effect beside Schema.
	Earlier *arrow.Schema
	// AllowEmpty gives a dataset without files, which cannot be scanned, in place of an error.
	AllowEmpty bool
	// Version or Tag selects a version of a Lance dataset. The default is the latest.
	Version uint64
	Tag     string
	// Bucket, if set, holds the files, and the URIs are keys in it.
	Bucket *blob.Bucket
}

// Partitioning says how folders named key=value become columns. By default they all do, with inferred types:
// that of the files' own column of the name, else int32, else int64, else string.
type Partitioning struct {
	// None takes no columns from paths.
	None bool
	// Fields declares the types of keys.
	Fields []arrow.Field
}

// Fragment is a file, or a fragment of a Lance dataset.
type Fragment struct {
	URI     string // of the file; empty in a Lance dataset
	ID      uint64 // only in a Lance dataset
	Size    int64
	ModTime time.Time
	Rows    int64 // -1 unless a manifest gives it
	// Partition holds the decoded values in the file's path. A key that is null has no entry.
	Partition map[string]string
}

// Dataset is a fixed list of files, or one version of a Lance dataset. It is safe for concurrent use.
type Dataset struct {
	origin     origin
	partitions []arrow.Field
	members    []member
	ignored    []string
	emptyURIs  []string
	earlier    *arrow.Schema
	// openKeys are the partition keys whose types come from their values alone.
	openKeys      map[string]bool
	types         map[string]arrow.DataType
	typeNames     []string
	preferred     map[string]arrow.DataType
	keepsCastable bool
}

// member is an input with what only planning needs of it.
type member struct {
	input
	partition *hive.Partition
	modTime   time.Time
	rows      int64
}

// Open lists the files that uris name, each of which is a folder, a file or a glob, and opens none of them.
// A single URI may name a Lance dataset instead, whose manifest is then read.
func Open(ctx context.Context, uris []string, options Options) (*Dataset, error) {
	if err := cmp.Or(options.check(), options.checkText()); err != nil {
		return nil, err
	}
	locator := discover.Locator{Bucket: options.Bucket}
	found, err := discover.Find(ctx, uris, discover.Options{Locator: locator, Format: string(options.Format), IncludeHidden: options.IncludeHidden, AllowEmpty: options.AllowEmpty})
	if err != nil {
		return nil, err
	}
	d := &Dataset{origin: origin{format: Format(found.Format), locator: locator, declared: options.Schema}, earlier: options.Earlier}
	d.ignored, d.emptyURIs = found.Ignored, found.Empty
	if found.Table != "" {
		err = d.addTable(ctx, found.Table, options)
	} else if len(found.Files) > 0 {
		err = d.addFiles(found.Files, found.Depth, options)
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (o Options) check() error {
	switch {
	case o.Format != "" && !o.Format.isKnown():
		return failure.Invalid.Errorf("unknown format %q: use %s", o.Format, sourceformat.Choices())
	case o.Version != 0 && o.Tag != "":
		return failure.Invalid.Errorf("give a version or a tag, not both")
	case o.Partitioning.None && len(o.Partitioning.Fields) > 0:
		return failure.Invalid.Errorf("partitioning cannot be none and have declared keys")
	case o.Schema == nil:
		return checkDistinct(arrow.NewSchema(o.Types, nil))
	case len(o.Types) > 0:
		return failure.Invalid.Errorf("a schema declares every column, so give either that or types")
	case o.Format == Files:
		return failure.Invalid.Errorf("the format files has columns of its own, and takes no schema: cast them in a step")
	}
	return checkDistinct(o.Schema)
}

func checkDistinct(declared *arrow.Schema) error {
	for _, field := range declared.Fields() {
		if len(declared.FieldIndices(field.Name)) > 1 {
			return failure.Invalid.Errorf("the declared schema has column %q twice", field.Name)
		}
	}
	return nil
}

func (d *Dataset) addFiles(files []discover.File, depth int, options Options) (err error) {
	if options.Version != 0 || options.Tag != "" {
		return failure.Invalid.Errorf("only a Lance dataset has versions and tags, and %s is a plain %s file", files[0].URI, d.origin.format)
	}
	if err := options.checkFormat(d.origin.format); err != nil {
		return err
	}
	d.types = map[string]arrow.DataType{}
	for _, field := range options.Types {
		d.types[field.Name], d.typeNames = field.Type, append(d.typeNames, field.Name)
	}
	var partitions []*hive.Partition
	if !options.Partitioning.None {
		if partitions, err = d.addPartitions(files, options); err != nil {
			return err
		}
	}
	d.origin.text = d.textOf(options)
	d.members = make([]member, len(files))
	for i, file := range files {
		d.members[i] = member{input: input{URI: file.URI, Size: file.Size, Stamp: file.Stamp}, modTime: file.ModTime, rows: file.Rows}
		if partitions != nil {
			d.members[i].partition, d.members[i].Partition = partitions[i], partitions[i].Values
		}
		if d.origin.format == Files {
			d.members[i].Path, d.members[i].Modified = file.Below(depth), file.ModTime.UnixMicro()
		}
	}
	for _, key := range d.partitions {
		if d.origin.format == Files && fileSchema.HasField(key.Name) {
			return failure.BadInput.Errorf("a folder is named %s=VALUE, and each file has a column %[1]q already: set partitioning to none, or rename the folder", key.Name)
		}
	}
	return nil
}

func (d *Dataset) addPartitions(files []discover.File, options Options) (partitions []*hive.Partition, err error) {
	known := options.Schema
	if known == nil {
		fields := slices.Clone(options.Types)
		if options.Earlier != nil {
			fields = append(fields, options.Earlier.Fields()...)
		}
		known = arrow.NewSchema(fields, nil)
	}
	d.partitions, partitions, err = hive.Parse(files, options.Partitioning.Fields, known)
	d.openKeys = map[string]bool{}
	for _, key := range d.partitions {
		if !known.HasField(key.Name) && indexOf(options.Partitioning.Fields, key.Name) < 0 {
			d.openKeys[key.Name] = true
		}
	}
	return partitions, err
}

func (d *Dataset) addTable(ctx context.Context, uri string, options Options) (err error) {
	if options.Schema != nil || len(options.Partitioning.Fields) > 0 {
		return failure.Invalid.Errorf("%s is a Lance dataset, which has its own schema and no partitions: declare neither", uri)
	} else if len(options.Types) > 0 {
		return failure.Invalid.Errorf("%s is a Lance dataset, which has its own types: use CAST in a step", uri)
	} else if err := options.checkFormat(Lance); err != nil {
		return err
	}
	if d.origin.table, err = format.OpenTable(ctx, d.origin.locator, uri, options.Version, options.Tag); err != nil {
		return err
	}
	for _, fragment := range d.origin.table.Fragments() {
		d.members = append(d.members, member{input: input{ID: fragment.ID, Size: fragment.Bytes, Deletions: fragment.Deletions}, rows: fragment.Rows})
	}
	return nil
}

// Format returns the format, whether given or found.
func (d *Dataset) Format() Format { return d.origin.format }

// Version returns the version of a Lance dataset, and 0 for files.
func (d *Dataset) Version() uint64 { return d.origin.version() }

// Partitions returns the columns that come from paths.
func (d *Dataset) Partitions() []arrow.Field { return slices.Clone(d.partitions) }

// Ignored lists the files that were passed over because their names show that they are not data in this format.
// Hidden files are not among them.
func (d *Dataset) Ignored() []string { return slices.Clone(d.ignored) }

// BlobColumns names the columns of a Lance dataset that hold blobs, and so are read as references.
func (d *Dataset) BlobColumns() []string {
	if d.origin.table == nil {
		return nil
	}
	return d.origin.table.BlobColumns()
}

// IsEmpty reports whether this is a list of files without any.
func (d *Dataset) IsEmpty() bool { return d.origin.table == nil && len(d.members) == 0 }

// EmptyURIs lists those that name no data, which only [Options.AllowEmpty] permits.
func (d *Dataset) EmptyURIs() []string { return slices.Clone(d.emptyURIs) }

// Only returns the dataset of the files or fragments that keep accepts. Its partition columns stay those of all files.
// A fragment's stamp has no State.
func (d *Dataset) Only(keep func(Stamp) bool) *Dataset {
	only := *d
	only.members = nil
	for _, m := range d.members {
		stamp := Stamp{m.URI, m.state()}
		if d.origin.table != nil {
			stamp.Name = strconv.FormatUint(m.ID, 10)
		}
		if keep(stamp) {
			only.members = append(only.members, m)
		}
	}
	return &only
}

// Fragments lists files in the lexicographic order of their paths, and a manifest's entries in its own order.
func (d *Dataset) Fragments() []Fragment {
	fragments := make([]Fragment, len(d.members))
	for i, m := range d.members {
		fragments[i] = Fragment{URI: m.URI, ID: m.ID, Size: m.Size, ModTime: m.modTime, Rows: m.rows}
		for key, value := range m.Partition {
			if value == nil {
				continue
			} else if fragments[i].Partition == nil {
				fragments[i].Partition = map[string]string{}
			}
			fragments[i].Partition[key] = *value
		}
	}
	return fragments
}

// Schema returns the declared columns, or else those of the first file, followed by the partition columns.
// It reads that file's footer, or a sample of it if it is text.
func (d *Dataset) Schema(ctx context.Context) (*arrow.Schema, error) {
	return (&Scanner{dataset: d}).Schema(ctx)
}

// knownSchema returns the schema if no file has to be read for it, and else nil.
func (d *Dataset) knownSchema() *arrow.Schema {
	switch {
	case d.origin.table != nil:
		return d.origin.table.Schema()
	case d.origin.declared != nil:
		return d.withPartitions(d.origin.declared.Fields(), d.origin.declared.Metadata())
	}
	return nil
}

// withPartitions appends the partition columns. A key that is already a column keeps its place and takes the key's type.
func (d *Dataset) withPartitions(fields []arrow.Field, metadata arrow.Metadata) *arrow.Schema {
	for _, key := range d.partitions {
		if i := indexOf(fields, key.Name); i >= 0 {
			fields[i] = key
		} else {
			fields = append(fields, key)
		}
	}
	return arrow.NewSchema(fields, &metadata)
}

func indexOf(fields []arrow.Field, name string) int {
	return slices.IndexFunc(fields, func(f arrow.Field) bool { return f.Name == name })
}
