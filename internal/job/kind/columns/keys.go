package columns

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/internal/job/steps"
)

// Beside each file with a transform's results, be it a checkpoint, a part or a data file, a unit stores a key file:
// a [shuffle.Record] for each row that did not fail, with the hash of its inputs and its [place].

const (
	keysExtension = ".keys"
	// journalChunk is the number of records that are allocated at once.
	journalChunk = 1 << 12
)

// keysFolder is shared by the plans whose steps give the same results.
func (p *plan) keysFolder() string {
	typesOf := func(schema *arrow.Schema) (types []string) {
		for _, field := range schema.Fields() {
			types = append(types, field.Name, arrowx.FormatType(field.Type))
		}
		return types
	}
	return "keys/" + definition.Hash(definition.UntunedSteps(p.Stage.Steps), typesOf(p.Source.Schema()), typesOf(p.Program().Schema()))
}

// keyFile is what such a file's name says, so that planning need read none. Names sort by address.
type keyFile struct {
	// first is the address of its first row, in the version that was read.
	first, version uint64
	// unit and checkpoints are the keys of the unit's receipt and checkpoints.
	unit, checkpoints string
	// values names the file with the results.
	values string
}

func (k keyFile) fragment() uint64 { return k.first >> 32 }

func (k keyFile) name() string {
	return fmt.Sprintf("%016x.%d.%s.%s.%s%s", k.first, k.version, k.unit, k.checkpoints, k.values, keysExtension)
}

func parseKeyFile(key string) (_ keyFile, ok bool) {
	name, isKeys := strings.CutSuffix(path.Base(key), keysExtension)
	parts := strings.SplitN(name, ".", 5)
	if !isKeys || len(parts) < 5 {
		return keyFile{}, false
	}
	first, err := strconv.ParseUint(parts[0], 16, 64)
	version, _ := strconv.ParseUint(parts[1], 10, 64)
	return keyFile{first, version, parts[2], parts[3], parts[4]}, err == nil
}

// place is where a result lies: the number of its key file in the plan, its row's offset, and whether the steps omitted it.
type place uint64

func placeOf(address uint64, isOmitted bool) place {
	if isOmitted {
		return place(uint32(address))<<1 | 1
	}
	return place(uint32(address)) << 1
}

func (p place) inFile(number int) place { return p + place(number)<<33 }
func (p place) file() int               { return int(p >> 33) }
func (p place) offset() uint32          { return uint32(p >> 1) }
func (p place) isOmitted() bool         { return p&1 != 0 }

// journal implements [flow.Journal], and writes the key files of one attempt.
type journal struct {
	plan    *plan
	attempt string
	isPart  bool
	file    keyFile
	causes  []string
	// fed are the rows that the steps have yet to finish, by address, and emitted what has come out for them.
	fed     []shuffle.Record
	emitted []emittedRow
	unsaved [][]shuffle.Record
}

type emittedRow struct {
	address   uint64
	hasFailed bool
}

func (p *plan) newJournal(s *shard, attempt, checkpointKey string) *journal {
	return &journal{
		plan: p, attempt: attempt, isPart: s.Rows.Partial(), causes: definition.ErrorColumns(p.Stage),
		file: keyFile{version: p.Source.Version(), unit: s.Receipt.Key, checkpoints: checkpointKey},
	}
}

func (j *journal) Fed(batch arrow.RecordBatch) {
	addresses := columnfile.Addresses(batch)
	for row, key := range rowkey.Of(batch.Columns()[:batch.NumCols()-1], len(addresses)) {
		j.fed = append(j.fed, shuffle.Record{Key: key, Value: addresses[row]})
	}
}

func (j *journal) Emitted(batch arrow.RecordBatch) {
	var causes []arrow.Array
	for i, column := range batch.Columns() {
		if slices.Contains(j.causes, batch.ColumnName(i)) {
			causes = append(causes, column)
		}
	}
	for row, address := range columnfile.Addresses(batch) {
		j.emitted = append(j.emitted, emittedRow{address, slices.ContainsFunc(causes, func(cause arrow.Array) bool { return cause.IsValid(row) })})
	}
}

func (j *journal) Reached(gained steps.Report) {
	rows, emitted := j.fed[:gained.RowsIn], j.emitted
	j.fed, j.emitted = j.fed[len(rows):], j.emitted[:0]
	// The steps do not say which rows failed, unless an error column does, so all that may have are left out.
	unmarked := gained.RowsFailed
	for _, row := range emitted {
		if row.hasFailed {
			unmarked--
		}
	}
	for _, row := range rows {
		isOmitted, mayHaveFailed := true, gained.RowsSkipped+unmarked > 0
		if len(emitted) > 0 && emitted[0].address == row.Value {
			isOmitted, mayHaveFailed, emitted = false, emitted[0].hasFailed || unmarked > 0, emitted[1:]
		}
		if mayHaveFailed {
			continue
		}
		if len(j.unsaved) == 0 {
			j.file.first = row.Value
		}
		if len(j.unsaved) == 0 || len(j.unsaved[len(j.unsaved)-1]) == journalChunk {
			j.unsaved = append(j.unsaved, make([]shuffle.Record, 0, journalChunk))
		}
		last := &j.unsaved[len(j.unsaved)-1]
		*last = append(*last, shuffle.Record{Key: row.Key, Value: uint64(placeOf(row.Value, isOmitted))})
	}
}

func (j *journal) Saved(ctx context.Context, scratch storage.Store, values string) error {
	if len(j.unsaved) == 0 {
		return nil
	}
	if j.file.values = values; values == "" { // every row was omitted
		j.file.values = j.attempt
	}
	records := j.unsaved
	j.unsaved = nil
	return shuffle.Put(ctx, scratch, j.plan.keysFolder()+"/"+j.file.name(), records, j.plan.Upload())
}

func (j *journal) ReadBack(output flow.Output) (values string, ok bool) {
	if write := j.plan.Stage.Write; write.Assets != nil || len(write.Blobs) > 0 {
		return "", false
	} else if j.isPart {
		return output.Scratch[partRows].Name, true
	}
	for _, field := range j.plan.Program().Schema().Fields() {
		stored, _ := j.plan.Sink.Dataset.Schema().FieldsByName(field.Name)
		if len(stored) != 1 || !arrowx.SameType(field.Type, stored[0].Type) || !isPlain(stored[0]) {
			return "", false
		}
	}
	if len(output.Files) == 0 {
		return "", true
	}
	return output.Files[0].Name, true
}

// isPlain reports whether a data file gives a column back as the steps gave it.
func isPlain(field arrow.Field) bool {
	if id := field.Type.ID(); id == arrow.DICTIONARY || id == arrow.EXTENSION || blobs.IsMarked(field) || field.Metadata.FindKey("ARROW:extension:name") >= 0 {
		return false
	}
	nested, isNested := field.Type.(arrow.NestedType)
	return !isNested || !slices.ContainsFunc(nested.Fields(), func(child arrow.Field) bool { return !isPlain(child) })
}

// keyFilesIn lists those that the stage's attempts have stored for these steps, in order of address.
func (p *plan) keyFilesIn(ctx context.Context, scratchURI string) (files []spool.File, _ error) {
	scratch, err := storage.Open(ctx, scratchURI)
	if err != nil {
		return nil, err
	}
	infos, err := scratch.List(ctx, p.keysFolder())
	for _, info := range infos {
		if _, ok := parseKeyFile(info.Key); ok {
			files = append(files, spool.File{Name: info.Key, Size: info.Size})
		}
	}
	return files, err
}

// describe returns what the name of a listed key file says.
func describe(file spool.File) keyFile {
	parsed, _ := parseKeyFile(file.Name)
	return parsed
}
