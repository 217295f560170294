package dataset

import (
	"bytes"
	"math"
)

const (
	// maxFilesPerShard bounds a shard's JSON, and the time that it spends opening files.
	maxFilesPerShard = 500
	// maxFileRowsPerShard applies where each file is a row. They are opened many at once, and fewer would make a poor fragment.
	maxFileRowsPerShard = 20_000
)

// size measures units. As a limit, its zero fields do not apply.
type size struct {
	bytes int64
	rows  float64
}

func totalOf(units []unit) (total size) {
	for _, u := range units {
		total.bytes, total.rows = total.bytes+u.Bytes, total.rows+u.load
	}
	return total
}

func (s size) plus(other size) size { return size{s.bytes + other.bytes, s.rows + other.rows} }

func (s size) holds(content size) bool {
	return (s.bytes == 0 || content.bytes <= s.bytes) && (s.rows == 0 || math.Round(content.rows) <= s.rows)
}

func (p *planner) hasSizing() bool { return p.NumShards > 0 || p.TargetBytes > 0 || p.TargetRows > 0 }

// limit returns the most that a shard may hold. The default gives a small input a dozen shards or more, so that one
// machine's cores are busy, and a large one hundreds, for a cluster; but none so small as to make a poor Lance fragment.
// It does not depend on the machine, so that the same input gives the same dataset everywhere.
func (p *planner) limit(total size) size {
	if p.hasSizing() {
		return size{p.TargetBytes, float64(p.TargetRows)}
	}
	const mib = 1 << 20
	return size{bytes: max(48*mib, min(total.bytes/12, 96*mib), min(total.bytes/256, 256*mib))}
}

// run is consecutive units. A fixed one is exactly one shard.
type run struct {
	units   []unit
	isFixed bool
}

func (p *planner) pack(units []unit) []Shard {
	runs, limit := p.findRuns(units), p.limit(totalOf(units))
	count, weight := p.NumShards, 0.0
	for _, r := range runs {
		if r.isFixed {
			count--
		} else {
			weight += p.weigh(r.units)
		}
	}
	maxFiles := maxFilesPerShard
	if p.origin.format == Files {
		maxFiles = maxFileRowsPerShard
	}
	var shards []Shard
	for _, r := range runs {
		groups := [][]unit{r.units}
		if !r.isFixed && p.NumShards > 0 {
			own := p.weigh(r.units)
			groups = p.balance(r.units, max(1, int(math.Round(float64(count)*(own/weight)))))
			count, weight = count-len(groups), weight-own
		}
		for _, group := range groups {
			if r.isFixed || limit == (size{}) {
				shards = append(shards, p.shardOf(group))
				continue
			}
			for _, filled := range fill(group, limit, maxFiles) {
				shards = append(shards, p.shardOf(filled))
			}
		}
	}
	return shards
}

// findRuns sets apart the units whose shard is already decided.
func (p *planner) findRuns(units []unit) []run {
	type position struct {
		inputKey
		start int64
	}
	kept := map[position]Shard{}
	for _, shard := range p.Keep {
		if pieces, _ := shard.pieces(); len(pieces) > 0 { // a damaged one is not kept
			kept[position{pieces[0].key(), pieces[0].extent().Start}] = shard
		}
	}
	var runs []run
	free := 0
	for i := 0; i < len(units); {
		length := 0
		if shard, ok := kept[position{units[i].file.key(), units[i].Start}]; ok {
			length = p.match(units[i:], shard)
		}
		if length == 0 && (units[i].isPartial || p.origin.table != nil && !p.hasSizing()) {
			length = 1
		}
		if length == 0 {
			i++
			continue
		}
		if free < i {
			runs = append(runs, run{units: units[free:i]})
		}
		runs = append(runs, run{units[i : i+length], true})
		i += length
		free = i
	}
	if free < len(units) {
		runs = append(runs, run{units: units[free:]})
	}
	return runs
}

// match returns how many leading units make up exactly the kept shard, or 0.
func (p *planner) match(units []unit, kept Shard) int {
	length := 0
	pieces, _ := kept.pieces() // findRuns has read them
	for _, piece := range pieces {
		for length < len(units) && units[length].file.key() == piece.key() && units[length].End <= piece.extent().End {
			length++
		}
	}
	if length == 0 || !bytes.Equal(p.shardOf(units[:length]).identity(p.IgnoreDeletions), kept.identity(p.IgnoreDeletions)) {
		return 0
	}
	return length
}

// weigh goes by rows in a Lance dataset, where sizes include other columns and deleted rows, and may be unknown.
func (p *planner) weigh(units []unit) float64 {
	total := totalOf(units)
	if p.origin.table != nil {
		return total.rows + float64(len(units))
	}
	return float64(total.bytes) + float64(len(units))
}

// balance makes count groups of about equal weight, or one for each unit if there are fewer.
func (p *planner) balance(units []unit, count int) [][]unit {
	var groups [][]unit
	remaining := p.weigh(units)
	for count = min(count, len(units)); count > 1; count-- {
		goal, weight, length := remaining/float64(count), p.weigh(units[:1]), 1
		for ; len(units)-length >= count; length++ {
			next := p.weigh(units[length : length+1])
			if weight+next/2 > goal {
				break
			}
			weight += next
		}
		groups, units, remaining = append(groups, units[:length]), units[length:], remaining-weight
	}
	return append(groups, units)
}

// fill makes groups that stay within limit. It does not divide a file that fits into one.
func fill(units []unit, limit size, maxFiles int) [][]unit {
	var groups [][]unit
	var content size
	start, files := 0, 0
	for i, u := range units {
		next, startsFile := totalOf(units[i:i+1]), i == 0 || units[i-1].file != u.file
		wanted := next
		if startsFile {
			end := i + 1
			for end < len(units) && units[end].file == u.file {
				end++
			}
			if whole := totalOf(units[i:end]); limit.holds(whole) {
				wanted = whole
			}
			files++
		}
		if i > start && (files > maxFiles || !limit.holds(content.plus(wanted))) {
			groups = append(groups, units[start:i])
			start, files, content = i, 1, size{}
		}
		content = content.plus(next)
	}
	return append(groups, units[start:])
}

func (p *planner) shardOf(units []unit) Shard {
	data := shardData{Partial: units[0].isPartial}
	if p.origin.format == Files {
		data.Pieces = make([]piece, 0, len(units))
	}
	var passing int64
	for i, u := range units {
		if i == 0 || units[i-1].file != u.file {
			data.Pieces = append(data.Pieces, piece{input: u.file.input})
		}
		data.Pieces[len(data.Pieces)-1].add(u.Part)
		if passing += u.passing; u.isCut {
			data.Limit = passing
		}
	}
	parts, spans := units[0].file.Parts, data.Pieces[0].Spans
	data.Label = label(data.Pieces, p.origin.format, len(spans) == 1 && spans[0].Start == 0 && spans[0].End == parts[len(parts)-1].End)
	if p.origin.format == Files {
		data.Listing, data.Pieces = newListing(data.Pieces), nil
	}
	return Shard{data}
}
