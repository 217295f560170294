package flow

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Writes is what a kind adds to the drafting of a flow.
type Writes interface {
	// Open pins the source, and has [Divide] divide it.
	Open(ctx context.Context, request kind.Request) (*Draft, error)
	// Plan checks that the target, as it is now, can take the draft's rows. It returns the stored columns too.
	// Incoming is nil if there are no files to read.
	Plan(ctx context.Context, d *Draft, incoming *arrow.Schema) (kind.Work, *arrow.Schema, error)
	// Forecast checks a write to what earlier stages will have left, and returns the stored columns and the target's.
	Forecast(write pipeline.Write, incoming *arrow.Schema, before kind.Forecast) (*arrow.Schema, *kind.Forecast, error)
}

// Draft is a flow whose target has yet to be checked.
type Draft struct {
	Plan
	Request kind.Request
	// Dataset, Scanner and Parts, the rows of each shard, are unset while an earlier stage has yet to write the source.
	Dataset *dataset.Dataset
	Scanner *dataset.Scanner
	Parts   []dataset.Shard
	// Reads are the columns taken from the source, and Rows what the steps give.
	Reads []string
	Rows  *arrow.Schema
	// FileWith returns a file from which a column of the source has its type, or "".
	FileWith func(column string) string
}

// DraftStage is [kind.Kind.Draft] for a kind that writes what it reads.
func DraftStage(ctx context.Context, request kind.Request, writes Writes) (_ *kind.Draft, err error) {
	if err := definition.CheckSkips(request.Stage); err != nil {
		return nil, err
	}
	write, result := request.Stage.Write, &kind.Draft{}
	d := &Draft{Plan: Plan{Header: kind.Header{Stage: request.Stage}}, Request: request}
	if result.Preview.Waits = waits(request); result.Preview.Waits {
		d.Rows, err = forecastRows(request, &result.Preview)
	} else if d, err = writes.Open(ctx, request); err == nil {
		result.Preview = d.preview()
	}
	before, awaited := request.Awaited[write.URI]
	if err != nil || d.Rows == nil && (result.Preview.Waits || awaited) || awaited && before == nil {
		return result, err
	}
	incoming, err := afterAssets(write, withoutFormulas(d.Rows))
	if err == nil {
		incoming, err = afterBlobs(write, incoming)
	}
	if err != nil {
		return nil, err
	}
	if awaited {
		if before.Format != write.Format {
			return nil, failure.Invalid.Errorf("an earlier stage writes %s with format: %s", write.URI, before.Format)
		}
		result.Preview.Output, result.After, err = writes.Forecast(write, incoming, *before)
		if err == nil && result.After != nil {
			err = checkBlobs(write, result.After.Schema)
		}
		return result, err
	}

	work, stored, err := writes.Plan(ctx, d, incoming)
	if err == nil {
		err = checkBlobs(write, stored)
	}
	if err != nil {
		return nil, err
	}
	plan := work.(interface{ Flow() *Plan }).Flow()
	plan.warnOfName()
	plan.Warnings = append(plan.Warnings, d.referenceWarnings(stored)...)
	if result.Preview.Output = stored; request.Awaited != nil {
		result.After, err = plan.forecast(ctx, stored)
	}
	if result.Preview.Waits || err != nil {
		return result, err
	}
	result.Work, result.Preview.Warnings = work, plan.Warnings
	if !slices.ContainsFunc(d.Parts, func(part dataset.Shard) bool { return part.Rows() != 0 }) {
		err = refuseEmpty(d.Stage, 0, 0)
	}
	return result, err
}

func (p *Plan) warnOfName() {
	extension := strings.ToLower(path.Ext(p.Stage.Write.URI))
	isParquet, what := extension == ".parquet" || extension == ".pq", "in Lance's format"
	if p.Stage.Write.Format == pipeline.FormatParquet {
		what = "of Parquet files"
	} else if isParquet {
		what += "; format: parquet exports"
	}
	if isParquet || slices.Contains([]string{".csv", ".jsonl", ".arrow", ".feather"}, extension) {
		p.Warnings = append(p.Warnings, fmt.Sprintf("the target's name ends in %s, but it is a folder %s", extension, what))
	}
}

func (d *Draft) preview() kind.Preview {
	if d.Source == nil {
		return kind.Preview{Format: string(d.Dataset.Format()), Warnings: d.Warnings}
	}
	preview := kind.Preview{
		Input: d.Source.Schema(), Format: string(d.Dataset.Format()), SourceVersion: d.Source.Version(), Scan: pipeline.ScanStats(d.Scan), Warnings: d.Warnings,
	}
	for _, part := range d.Parts {
		preview.Shards = append(preview.Shards, kind.ShardPreview{Label: part.Label(), Rows: part.Rows(), Bytes: part.Bytes()})
	}
	return preview
}

// Selection narrows what is read of a Lance dataset.
type Selection struct {
	// Columns stand in for a read block that names none, and Conditions join its filter.
	Columns    []string
	Conditions []expr.Expr
	// Candidates, if set, is the part of the source outside which no row is selected.
	Candidates *dataset.Dataset
	// IgnoreDeletions keeps a shard's key when rows of it are deleted.
	IgnoreDeletions bool
	// JoinsFragments is for a kind whose output does not depend on its shards. Unless the stage calls a transform or
	// sizes its shards, small fragments share one, because an activity costs as much as reading 10 MB.
	JoinsFragments bool
	// Shape applies to files too, and Types to them alone: see [dataset.Dataset.Preferring].
	Shape Shape
	Types []arrow.Field
	// KeepsCastable applies Types as [dataset.Dataset.Joining] does.
	KeepsCastable bool
	// AllowBlank takes text files without a row, which show no types, for no files.
	AllowBlank bool
	// CheckGuesses has planning read text through, for a caller that cannot plan again.
	CheckGuesses bool
}

// DivideAt is [Divide] at a pin. It warns if the source has moved on from that.
func DivideAt(ctx context.Context, pin Pin, selection Selection) (*Draft, error) {
	source, isOld, err := pin.Open(ctx)
	if err != nil {
		return nil, err
	}
	d, err := Divide(ctx, pin.Request, source, selection)
	if err != nil || d.Source == nil {
		return d, err
	}
	if version := d.Source.Version(); d.Pin != 0 && version != d.Pin && d.Stage.Read.Version == "" && !ReadsTarget(d.Stage) {
		d.Warnings = append(d.Warnings, fmt.Sprintf("it reads version %d of %s, having failed on version %d, which an earlier stage committed", version, d.Read.Table, d.Pin))
	}
	if isOld {
		err = d.noteDrift(ctx)
	}
	return d, err
}

// Divide checks the steps against a source, and divides it into shards.
func Divide(ctx context.Context, request kind.Request, source *dataset.Dataset, selection Selection) (*Draft, error) {
	selection.CheckGuesses = selection.CheckGuesses || mustCheckGuesses(request)
	d, err := divide(ctx, request, source, selection)
	isMistaken := failure.Invalid.Is(err)
	if !selection.CheckGuesses && (dataset.IsWrongGuess(err) || isMistaken && source.IsSmallText()) { // a step may name a key that comes late
		selection.CheckGuesses = true
		d, err = divide(ctx, request, source, selection)
	}
	if !failure.Invalid.Is(err) {
		return d, err
	}
	switch isBlank, _ := source.IsBlank(ctx); {
	case isBlank && (selection.AllowBlank || selection.Shape == WithSourceFile):
		d = newDraft(request, source, selection)
		return d, d.recordInput()
	case isBlank:
		return nil, cmp.Or(refuseEmpty(request.Stage, 0, 0), err)
	}
	return nil, err
}

// mustCheckGuesses reports whether planning is to read all of a text source. Wider types void the work so far,
// which a stage can afford unless it calls a transform. Another waits until a shard has failed.
func mustCheckGuesses(request kind.Request) bool {
	last := LastPlan(request)
	isGuessing := last != nil && last.Source != nil && last.Source.MayGuessWrong()
	wasChecked := last != nil && last.Source != nil && !isGuessing
	hasGuesses := request.Stage.Read.Schema == nil
	return hasGuesses && len(definition.Maps(request.Stage)) > 0 || wasChecked || isGuessing && request.Follow && request.Last.Failed
}

func newDraft(request kind.Request, source *dataset.Dataset, selection Selection) *Draft {
	d := &Draft{Plan: Plan{Header: kind.Header{Stage: request.Stage}, Pin: request.Pin, Shape: selection.Shape}, Request: request, Dataset: source}
	if ignored := source.Ignored(); len(ignored) > 0 {
		d.Warnings = append(d.Warnings, fmt.Sprintf("passed over %d files that are not %s, such as %s",
			len(ignored), cmp.Or(source.Format(), "data"), text.Shorten(strings.Join(ignored[:min(len(ignored), 3)], ", "), 500)))
	}
	return d
}

func divide(ctx context.Context, request kind.Request, source *dataset.Dataset, selection Selection) (*Draft, error) {
	stage, d := request.Stage, newDraft(request, source, selection)
	if err := checkTargetIsApart(stage); err != nil || source.IsEmpty() {
		return d, err
	} else if selection.AllowBlank && hasNoBytes(source) {
		return d, d.recordInput()
	}
	options, input, err := selection.scan(ctx, stage, source)
	if err != nil {
		return nil, err
	}
	scanned := cmp.Or(selection.Candidates, source)
	if options.CheckGuesses = selection.CheckGuesses; selection.KeepsCastable {
		scanned = scanned.Joining(selection.Types)
	} else {
		scanned = scanned.Preferring(selection.Types)
	}
	if source.Format() == dataset.Files {
		if options.Columns, input, err = usedColumns(ctx, stage, scanned, options, selection.Shape); err != nil {
			return nil, err
		}
	}
	if d.Scanner, err = scanned.Scanner(options); err != nil {
		return nil, err
	}
	sharding := dataset.ShardOptions{
		NumShards: stage.Read.NumShards, TargetBytes: int64(stage.Read.TargetShardBytes), TargetRows: stage.Read.TargetShardRows,
		Keep: keptShards(request), IgnoreDeletions: selection.IgnoreDeletions,
	}
	isSized := sharding.NumShards > 0 || sharding.TargetBytes > 0 || sharding.TargetRows > 0
	if selection.JoinsFragments && !isSized && len(definition.Maps(stage)) == 0 {
		sharding.NumShards, sharding.TargetBytes = joinedShards(scanned), joinedBytes
	}
	if last := LastPlan(request); last != nil {
		sharding.KeptFrom = last.Source
	}
	planned, err := d.Scanner.Plan(ctx, sharding)
	if err != nil {
		return nil, err
	}
	d.Source, d.Parts, d.Scan, d.FileWith = planned.Source, planned.Shards, planned.Stats, planned.FileWith
	d.Warnings = append(d.Warnings, planned.Warnings()...)
	if selection.Candidates != nil {
		d.Scan.FragmentsPruned += int64(len(source.Fragments()) - len(selection.Candidates.Fragments()))
	}
	d.Reads = append(append([]string{}, arrowx.FieldNames(d.Source.Schema())...), expr.Columns(options.Filter)...)
	isExtra := d.Source.NamesFiles() || stage.Read.Columns != nil
	if _, stores := sourceFileUse(stage); options.SourceFile == dataset.SourceFileAdded && isExtra && !stores {
		d.Shape = withoutSourceFile
	}
	input = cmp.Or(input, d.Source.Schema())
	if d.program, err = compile(stage, input, d.Shape); err != nil {
		return nil, err
	}
	d.Input, d.Rows = arrowx.MarshalSchema(input), d.program.Schema()
	if err := d.checkMemory(planned.LargestBatch); err != nil {
		return nil, err
	}
	d.warnOfRepeatedContent()
	return d, d.recordInput()
}

// Fragments are joined up to about the rows of a full one, and up to the bytes of a large shard of files.
const joinedRows, joinedBytes = 1 << 20, 256 << 20

func joinedShards(table *dataset.Dataset) int {
	var rows int64
	for _, fragment := range table.Fragments() {
		rows += fragment.Rows
	}
	return int((rows + joinedRows - 1) / joinedRows)
}

func hasNoBytes(source *dataset.Dataset) bool {
	hasBytes := func(file dataset.Fragment) bool { return file.Size > 0 }
	return sourceformat.Named(string(source.Format())).IsText && !slices.ContainsFunc(source.Fragments(), hasBytes)
}

// scan says what to read. For a Lance dataset it returns the input of the steps too.
func (s Selection) scan(ctx context.Context, stage pipeline.Stage, source *dataset.Dataset) (options dataset.ScanOptions, input *arrow.Schema, err error) {
	if source.Version() == 0 {
		options, err = scanOptions(stage.Read)
		if reads, _ := sourceFileUse(stage); s.Shape == WithSourceFile {
			options.SourceFile = dataset.SourceFileForced
		} else if reads {
			options.SourceFile = dataset.SourceFileAdded
		}
		return options, nil, err
	}
	schema, err := source.Schema(ctx)
	if err != nil {
		return options, nil, err
	}
	if stage.Read.Columns == nil {
		stage.Read.Columns = s.Columns
	}
	if options, input, err = scanKnown(stage, schema, s.Shape); err == nil && len(s.Conditions) > 0 {
		if !options.Filter.IsZero() {
			s.Conditions = append(s.Conditions, options.Filter)
		}
		options.Filter = expr.And(s.Conditions...)
	}
	return options, input, err
}

// keptShards returns the last plan's shards that stay as they are. Unfinished ones may have checkpoints, but give way to new sizes.
func keptShards(request kind.Request) []dataset.Shard {
	sizes := func(s pipeline.Stage) [4]any {
		return [4]any{s.Read.NumShards, s.Read.TargetShardBytes, s.Read.TargetShardRows, len(definition.Maps(s)) > 0}
	}
	if last := LastPlan(request); last == nil {
		return nil
	} else if sizes(last.Stage) != sizes(request.Stage) {
		return sourceRows(request.Last.Finished)
	}
	return sourceRows(request.Last.Shards)
}

func sourceRows[T any](work []T) (rows []dataset.Shard) {
	for _, w := range work {
		if read := any(w).(interface{ SourceRows() *dataset.Shard }).SourceRows(); read != nil {
			rows = append(rows, *read)
		}
	}
	return rows
}

// SharedKey covers all that decides a unit's output, apart from its source rows. Layout stands for the target's part.
func (d *Draft) SharedKey(layout ...any) string {
	write := d.Stage.Write
	target := definition.Hash(append([]any{write.Columns, definition.UntunedAssets(write.Assets)}, layout...)...)
	return definition.Hash(definition.UntunedSteps(d.Stage.Steps), definition.WithBlobs(target, write))
}

// OnePhase is [kind.Work.Phase] for a kind with a unit for each shard of the source, and no more.
func (d *Draft) OnePhase(earlier [][]kind.Shard, sharedKey string) (shards []kind.Shard) {
	for i := 0; i < len(d.Parts) && len(earlier) == 0; i++ {
		shard := &Shard{Rows: &d.Parts[i]}
		shard.Receipt.Key = definition.Hash(sharedKey, d.Source.Key(d.Parts[i]), "")
		shards = append(shards, shard)
	}
	return shards
}
