package lanceio

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// Dataset is one version of a Lance dataset. It never changes, is safe for concurrent use and needs no closing.
type Dataset struct {
	table    *table.Table
	manifest *manifest.Manifest
	warnings []string
}

// Open opens the latest version of the dataset at uri, or the one that [AtVersion] or [AtTag] selects.
func Open(ctx context.Context, uri string, options ...Option) (*Dataset, error) {
	o := applyOptions(options)
	if o.version != 0 && o.tag != "" {
		return nil, failure.Invalid.Errorf("open a version or a tag, not both")
	}
	t, err := table.Open(ctx, uri, o.access)
	if err == nil && o.tag != "" {
		t, o.version, err = t.Resolve(ctx, o.tag)
	}
	if err != nil {
		return nil, err
	}
	m, err := t.Load(ctx, o.version)
	if err != nil {
		return nil, err
	}
	return &Dataset{table: t, manifest: m}, nil
}

// URI returns the dataset's location, with a local path made absolute.
func (d *Dataset) URI() string { return d.table.URI }

// Version returns the number of this version.
func (d *Dataset) Version() uint64 { return d.manifest.Version }

// Schema returns the columns as a scan gives them. A blob column is a struct of path, offset and size,
// and a JSON column is text.
func (d *Dataset) Schema() *arrow.Schema { return d.manifest.Schema.WithJSONText().Scanned() }

// BlobColumns names the top-level columns that hold blobs, classic or V2.
func (d *Dataset) BlobColumns() []string {
	return slices.DeleteFunc(d.manifest.Schema.Names(), func(name string) bool { return !d.manifest.Schema.Column(name).IsBlob() })
}

// StorageVersion returns the version of the data files: "2.0", "2.1" or "2.2".
func (d *Dataset) StorageVersion() string {
	version, _ := d.manifest.StorageVersion()
	return version.String()
}

// NumRows counts the rows that are not deleted. Rows in a write-ahead log belong to no version, and are left out.
func (d *Dataset) NumRows() int64 { return d.manifest.LiveRows() }

// HasStableRowIDs reports whether a row keeps its id through updates and compactions.
func (d *Dataset) HasStableRowIDs() bool { return d.manifest.HasStableRowIDs() }

// Config returns the dataset's configuration. See [Dataset.UpdateConfig].
func (d *Dataset) Config() map[string]string { return maps.Clone(d.manifest.Config) }

// Metadata returns the table's own metadata, which is apart from its schema's. See [Change].
func (d *Dataset) Metadata() map[string]string { return maps.Clone(d.manifest.TableMetadata) }

// Bases returns the other folders in which the dataset may keep files.
func (d *Dataset) Bases() []Base {
	var bases []Base
	for _, stored := range d.manifest.Bases {
		bases = append(bases, Base(write.BaseOf(stored)))
	}
	return bases
}

// Warnings tells of parameters that had no effect, and of a failed clean-up, in the call that committed d.
// A dataset from [Open] has none.
func (d *Dataset) Warnings() []string { return d.warnings }

// Fragment is a run of rows. A row's address is its fragment's ID<<32 plus its physical offset.
type Fragment struct {
	ID uint64
	// PhysicalRows includes the DeletedRows.
	PhysicalRows, DeletedRows int64
	Files                     []DataFile
	// DeletionFile is the name of the immutable file that lists the deleted rows, or "".
	DeletionFile string
}

// DataFile holds some of a fragment's columns.
type DataFile struct {
	URI string
	// Size is zero if the writer did not record it.
	Size int64
	// Columns are those of which the file holds any part.
	Columns []string
}

// Fragments lists the fragments in scan order.
func (d *Dataset) Fragments() []Fragment {
	fragments := make([]Fragment, len(d.manifest.Fragments))
	// Most files hold the same fields, and a wide schema is slow to go through.
	columnsByFields := map[string][]string{}
	for i, stored := range d.manifest.Fragments {
		f := Fragment{ID: stored.Id, PhysicalRows: int64(stored.PhysicalRows), DeletedRows: int64(stored.Deletions.GetRows())}
		if stored.Deletions != nil {
			f.DeletionFile = manifest.DeletionKey(stored)
		}
		for _, file := range stored.Files {
			fields := string(arrow.GetBytes(file.Fields))
			if columnsByFields[fields] == nil {
				columnsByFields[fields] = d.columnsIn(file)
			}
			f.Files = append(f.Files, DataFile{URI: d.locate(file), Size: int64(file.Size), Columns: slices.Clone(columnsByFields[fields])})
		}
		fragments[i] = f
	}
	return fragments
}

// locate returns "" for a file in a base that the manifest lacks, which a scan reports.
func (d *Dataset) locate(file *tablepb.DataFile) string {
	base, err := d.table.BaseOf(d.manifest, file.BaseId)
	if err != nil {
		return ""
	}
	return d.table.DataURI(base, file.Path)
}

func (d *Dataset) columnsIn(file *tablepb.DataFile) (names []string) {
	for _, column := range d.manifest.Schema.Fields {
		if manifest.Holds(file, column) {
			names = append(names, column.Name)
		}
	}
	return names
}

// Fingerprint returns a digest of all that decides the values of some columns (nil for all) in a fragment's physical
// rows. Work derived from them stays valid in any version with the same fingerprint. Deleting rows does not change it.
// It is "" if there is no such fragment.
func (d *Dataset) Fingerprint(fragmentID uint64, columns []string) string {
	f := d.manifest.Fragment(fragmentID)
	if f == nil {
		return ""
	}
	if columns == nil {
		columns = d.manifest.Schema.Names()
	}
	digest := sha256.New()
	fmt.Fprintln(digest, f.Id, f.PhysicalRows)
	for _, name := range columns {
		if column := d.manifest.Schema.Column(name); column != nil {
			fmt.Fprint(digest, d.manifest.Provenance(f, column))
		}
		fmt.Fprintln(digest)
	}
	return hex.EncodeToString(digest.Sum(nil)[:16])
}

// Version describes one commit.
type Version struct {
	Version uint64
	Time    time.Time
	// Rows counts the rows that are not deleted.
	Rows int64
	// Operation is Lance's name for the kind of commit: Overwrite (creation too), Append, Delete, Update,
	// Merge (new columns), Project (dropped or renamed ones), Rewrite (compaction), CreateIndex, Restore and so on.
	// It is Unknown if the transaction is missing or of a kind that is newer than this package.
	Operation string
	// UUID and Properties are those of the transaction.
	UUID       string
	Properties map[string]string
}

// ChangesData is false for a commit that leaves all rows and columns as they were, such as a compaction or an index build.
func (v Version) ChangesData() bool { return table.Operation(v.Operation).ChangesData() }

// Versions lists all versions that the dataset has now, oldest first. It reads each one's manifest.
func (d *Dataset) Versions(ctx context.Context) ([]Version, error) { return d.VersionsAfter(ctx, 0) }

// VersionsAfter is [Dataset.Versions] for those above a version, which need not exist any more.
func (d *Dataset) VersionsAfter(ctx context.Context, version uint64) ([]Version, error) {
	listing, err := d.table.List(ctx)
	if err != nil {
		return nil, err
	}
	changes, err := d.table.History(ctx, listing, version)
	if err != nil {
		return nil, err
	}
	versions := make([]Version, len(changes))
	for i, c := range changes {
		versions[i] = Version{Version: c.Version, Time: c.Time, Rows: c.Rows, Operation: string(c.Operation), UUID: c.UUID, Properties: c.Properties}
	}
	return versions, nil
}

// Tags returns the version that each tag names. For a tag on a branch, that is a version of the branch.
func (d *Dataset) Tags(ctx context.Context) (map[string]uint64, error) {
	tags, err := d.table.Tags(ctx)
	if err != nil {
		return nil, err
	}
	versions := make(map[string]uint64, len(tags))
	for name, tag := range tags {
		versions[name] = tag.Version
	}
	return versions, nil
}
