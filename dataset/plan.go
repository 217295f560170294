package dataset

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// ShardOptions steers how a plan divides the rows.
//
// Without any, a Lance dataset gets a shard for each fragment, and files are packed into shards of 48 to 256 MiB,
// depending on their total size. A Parquet row group, an Arrow record batch, an Arrow stream, a CSV file,
// a compressed text file and a tar are never divided, so one that exceeds a target is a shard by itself.
type ShardOptions struct {
	// NumShards asks for so many shards of about equal size, or as many as can be made.
	// With a target too, those that exceed it are divided further.
	NumShards int
	// TargetBytes is the most stored bytes in a shard.
	TargetBytes int64
	// TargetRows is the most rows in a shard, before the filter. It is estimated for text and Arrow IPC.
	// Only this option divides a fragment of a Lance dataset.
	TargetRows int64
	// Keep holds an earlier plan's shards. Those whose inputs are unchanged and still adjacent stay as they are,
	// whatever the other options say.
	Keep []Shard
	// KeptFrom is that plan's source. If its guesses were checked, the shards that stay are not read for that again.
	KeptFrom *Source
	// IgnoreDeletions makes Keep and [Source.Key] disregard which rows of a Lance dataset are deleted,
	// except in a shard that MaxRows cuts.
	IgnoreDeletions bool
	// Progress is called, never concurrently, as footers are read, and with done equal to total while
	// the row where MaxRows ends is sought.
	Progress func(done, total int)
}

// Plan divides a scan into shards, whose rows in this order are the scan's. It has none if no row can match.
type Plan struct {
	Source *Source `json:"source"`
	Shards []Shard `json:"shards"`
	Stats  Stats   `json:"stats"`

	// witnesses has, for each column, the first file that gave it its type.
	witnesses map[string]string
	survivors []member
	// LargestBatch is the largest record batch of an Arrow IPC file, which is read whole. A plan from JSON does not know.
	LargestBatch StoredBatch `json:"-"`
}

// StoredBatch is the size of a record batch, and its file.
type StoredBatch struct {
	URI   string
	Bytes int64
}

// Warnings tells of types that may surprise. A plan from JSON does not know.
func (p *Plan) Warnings() []string { return p.Source.query.warnings }

// FileWith returns a file from which a column has its type, or "". A plan from JSON does not know.
func (p *Plan) FileWith(column string) string { return p.witnesses[column] }

func (q *query) witnesses(surveys []*survey) map[string]string {
	files, isSeen := map[string]string{}, map[*arrow.Schema]bool{}
	for _, file := range surveys {
		for i := 0; !isSeen[file.Schema] && i < file.Schema.NumFields(); i++ {
			field := file.Schema.Field(i)
			if unified, ok := q.schema.FieldsByName(field.Name); ok && files[field.Name] == "" && arrowx.SameType(field.Type, unified[0].Type) {
				files[field.Name] = file.URI
			}
		}
		isSeen[file.Schema] = true
	}
	return files
}

// unit is the least that a shard can hold.
type unit struct {
	format.Part
	file      *survey
	load      float64 // its rows, estimated if need be
	isPartial bool    // a range of a Lance fragment, which shares a shard with nothing
	passing   int64   // the rows that it gives; known only under MaxRows
	isCut     bool    // MaxRows ends before the unit does
}

type planner struct {
	ShardOptions
	origin origin
	query  *query
}

// Plan reads the footers of all files that survive partition pruning, unifies their schemas and packs the row groups
// that might match into shards. It decodes data only to find where MaxRows ends, and then only the filter's columns.
func (s *Scanner) Plan(ctx context.Context, options ShardOptions) (*Plan, error) {
	if options.NumShards < 0 || options.TargetBytes < 0 || options.TargetRows < 0 {
		return nil, failure.Invalid.Errorf("the number of shards and their target sizes cannot be negative")
	}
	if s.checksGuesses() {
		return s.checkedPlan(ctx, options)
	}
	plan, _, err := s.plan(ctx, options)
	return plan, err
}

// plan returns the surveys even if it fails on the rows.
func (s *Scanner) plan(ctx context.Context, options ShardOptions) (*Plan, []*survey, error) {
	if options.Progress == nil {
		options.Progress = func(int, int) {}
	}
	r, err := s.look(ctx, true, options.TargetRows > 0 || s.dataset.origin.format.traits().EstimatesRows, options.Progress)
	if err != nil {
		return nil, nil, err
	}
	plan, err := s.shard(ctx, r, options)
	return plan, r.surveys, err
}

func (s *Scanner) shard(ctx context.Context, r *resolved, options ShardOptions) (_ *Plan, err error) {
	d, survivors, surveys := s.dataset, r.survivors, r.surveys
	p := &planner{ShardOptions: options, origin: d.origin, query: r.query}
	if err := p.checkInputs(ctx, surveys); err != nil {
		return nil, err
	}
	units, stats := p.selectUnits(surveys)
	if units, err = p.divide(ctx, units); err != nil {
		return nil, err
	}
	if s.options.MaxRows > 0 {
		var isReached bool
		if units, isReached, err = p.cut(ctx, units, s.options.MaxRows, len(surveys)); err != nil {
			return nil, err
		} else if isReached {
			stats = stats[:slices.Index(surveys, units[len(units)-1].file)+1]
		}
	}
	plan := &Plan{Source: newSource(d.origin, p.query, options.IgnoreDeletions), Shards: p.pack(units), witnesses: p.query.witnesses(surveys), survivors: survivors}
	for _, u := range units {
		if d.origin.format == IPC && u.Bytes < u.file.Size && u.Bytes > plan.LargestBatch.Bytes { // a stream is one part, and does not say
			plan.LargestBatch = StoredBatch{u.file.URI, u.Bytes}
		}
	}
	plan.Stats.FragmentsPruned = int64(len(d.members) - len(survivors))
	for _, ofFile := range stats {
		plan.Stats.add(ofFile)
	}
	return plan, nil
}

// checkInputs finds now what would fail a shard later. It also stamps the fragments of a Lance dataset,
// which takes knowing the columns.
func (p *planner) checkInputs(ctx context.Context, surveys []*survey) error {
	if p.origin.table != nil {
		columns := p.query.neededColumns()
		for _, file := range surveys {
			file.Stamp = p.origin.table.Fingerprint(file.ID, columns)
		}
		return p.origin.table.Check(ctx, columns)
	}
	if p.origin.format == Files {
		for _, file := range surveys {
			if err := p.query.checkSize(file.input); err != nil {
				return err
			}
		}
	}
	if p.origin.format.isText() {
		return nil // parsed straight to the dataset's types
	}
	isChecked := map[*arrow.Schema]bool{}
	for _, file := range surveys {
		if !isChecked[file.Schema] {
			if err := p.query.checkFile(file.input, file.Schema, p.origin.declared != nil); err != nil {
				return err
			}
			isChecked[file.Schema] = true
		}
	}
	return nil
}

// selectUnits returns what might hold matching rows, and the statistics of each file.
func (p *planner) selectUnits(surveys []*survey) (units []unit, stats []Stats) {
	units, stats = make([]unit, 0, len(surveys)), make([]Stats, len(surveys))
	for i, file := range surveys {
		var parts []format.Part
		parts, stats[i] = p.query.selectParts(file)
		if file.bounds = nil; p.origin.table == nil && (countRows(parts) == 0 || file.Size == 0 && p.origin.format != Files) {
			continue
		}
		for _, part := range parts {
			load := float64(part.Rows)
			if part.Rows == format.Unknown {
				load = float64(file.EstimatedRows) / float64(len(file.Parts))
			}
			units = append(units, unit{Part: part, file: file, load: load})
		}
	}
	return units, stats
}

// cut returns the leading units that give maxRows rows, and whether there are that many.
func (p *planner) cut(ctx context.Context, units []unit, maxRows int64, files int) (_ []unit, isReached bool, err error) {
	counter := counter{origin: p.origin, progress: func() { p.Progress(files, files) }}
	defer counter.close()
	if counter.query, err = newQuery(selection{Columns: []string{}, Filter: p.query.Filter, NamesFile: p.query.NamesFile}, p.query.schema); err != nil {
		return nil, false, err
	}
	counter.query.bases = p.query.bases
	for i := range units {
		u := &units[i]
		switch u.passing = u.Rows; {
		case u.Rows == format.Unknown:
			// Looking for one more row could mean reading far, and into faults that are no concern of this scan.
			u.passing, err = counter.count(ctx, u, maxRows)
			u.isCut = u.passing >= maxRows
		case p.query.program != nil:
			u.passing, err = counter.count(ctx, u, min(maxRows, u.Rows)+1)
		}
		if err != nil {
			return nil, false, err
		}
		if u.passing >= maxRows {
			u.isCut, u.passing = u.isCut || u.passing > maxRows, maxRows
			return units[:i+1], true, nil
		}
		maxRows -= u.passing
	}
	return units, false, nil
}

// counter counts the rows that pass the filter, keeping a file open from one of its units to the next.
type counter struct {
	origin   origin
	query    *query
	progress func()
	of       *survey
	file     *opened
}

// count may stop once it has enough.
func (c *counter) count(ctx context.Context, u *unit, enough int64) (rows int64, err error) {
	if c.origin.format == Files {
		c.progress()
		return c.countFile(ctx, u.file.input)
	}
	if c.of != u.file {
		c.close()
		if c.file, err = c.origin.open(ctx, u.file.input); err != nil {
			return 0, err
		}
		c.of = u.file
	}
	cursor, err := c.query.newCursor(ctx, c.file, cursorOptions{
		ReadOptions: ReadOptions{Allocator: arrowx.Pool}, spans: []format.Span{u.Span}, limit: enough, declared: c.origin.declared != nil,
	})
	if err != nil {
		return 0, c.file.explain(ctx, err)
	}
	defer cursor.close()
	for rows < enough {
		c.progress()
		batch, err := cursor.next()
		if err != nil {
			return 0, c.file.explain(ctx, err)
		} else if batch == nil {
			break
		}
		rows += batch.NumRows()
		batch.Release()
	}
	return rows, nil
}

func (c *counter) close() {
	if c.file != nil {
		c.file.close()
	}
	c.of, c.file = nil, nil
}
