package inspect

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/internal/commands/render"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
)

// maxListed is the most fragments, versions or partition values shown. The JSON has them all.
const maxListed = 20

// page is text in sections, each with its own aligned columns.
type page struct{ *tabwriter.Writer }

func (p page) section(title string) { fmt.Fprintf(p, "\n%s\n", title) }

func (p page) line(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = render.Printable(fmt.Sprint(cell))
	}
	fmt.Fprintf(p, "  %s\n", strings.TrimRight(strings.Join(texts, "\t"), "\t"))
}

func (p page) omitted(total int, what string) {
	if total > maxListed {
		p.line(fmt.Sprintf("… and %s %s; --json lists all", humanize.Comma(int64(total-maxListed)), what))
	}
}

// String lays the report out for people. It leaves out the warnings.
func (r *Report) String() string {
	var text strings.Builder
	p := page{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	fmt.Fprintln(p, render.Printable(r.URI))
	p.line("format", r.Format)
	if r.Lance != nil {
		p.line("version", r.Version)
		p.line("file version", r.StorageVersion)
		if r.StableRowIDs {
			p.line("row IDs", "stable")
		}
	}
	if r.Rows != nil {
		p.line("rows", humanize.Comma(*r.Rows))
	}
	p.line("fragments", humanize.Comma(int64(len(r.Fragments))))
	p.line("size", size(r.Bytes))

	p.section("Schema")
	for _, field := range r.Schema {
		if field.Blob {
			field.Type = "blob, read as " + field.Type
		}
		if !field.Nullable {
			field.Type += " not null"
		}
		if field.MadeBy == nil {
			p.line(field.Name, field.Type)
		} else {
			p.line(field.Name, field.Type, "made by "+provenance.Describe(field.MadeBy))
		}
	}
	r.printPartitions(p)
	r.printFragments(p)
	if r.Lance != nil {
		r.printIndexes(p)
		r.printHistory(p)
		r.Due.print(p)
	}
	_ = p.Flush() // a strings.Builder does not fail
	return text.String()
}

func size(bytes int64) string { return humanize.Bytes(uint64(bytes)) }

func (r *Report) printPartitions(p page) {
	if len(r.Partitions) > 0 {
		p.section("Partitions")
	}
	for _, key := range r.Partitions {
		var values []string
		for _, value := range key.Values[:min(len(key.Values), maxListed)] {
			if value == nil {
				value = new("null")
			}
			values = append(values, *value)
		}
		if len(key.Values) > maxListed {
			values = append(values, fmt.Sprintf("… (%d values)", len(key.Values)))
		}
		p.line(key.Name, key.Type, strings.Join(values, ", "))
	}
}

func (r *Report) printFragments(p page) {
	if len(r.Fragments) == 0 {
		return
	}
	p.section("Fragments")
	if r.Lance != nil {
		p.line("ID", "ROWS", "DELETED", "FILES", "SIZE")
	}
	for _, f := range r.Fragments[:min(len(r.Fragments), maxListed)] {
		if r.Lance != nil {
			p.line(*f.ID, humanize.Comma(*f.Rows), humanize.Comma(*f.DeletedRows), len(f.Files), size(f.Bytes))
		} else {
			p.line(f.URI, size(f.Bytes))
		}
	}
	p.omitted(len(r.Fragments), "more")
}

func (l *Lance) printHistory(p page) {
	p.section("Versions")
	p.line("VERSION", "TIME", "OPERATION", "ROWS", "PROPERTIES")
	for _, v := range slices.Backward(l.Versions[max(len(l.Versions)-maxListed, 0):]) {
		var properties []string
		for _, key := range slices.Sorted(maps.Keys(v.Properties)) {
			properties = append(properties, key+"="+v.Properties[key])
		}
		p.line(v.Version, v.Time.Format(time.RFC3339), v.Operation, humanize.Comma(v.Rows), strings.Join(properties, " "))
	}
	p.omitted(len(l.Versions), "older")
	printMap(p, "Tags", l.Tags)
	printMap(p, "Config", l.Config)
	if len(l.Bases) > 0 {
		p.section("Bases")
	}
	for _, base := range l.Bases {
		p.line(base.ID, base.Name, base.Path)
	}
}

func printMap[V any](p page, title string, entries map[string]V) {
	if len(entries) > 0 {
		p.section(title)
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		p.line(key, entries[key])
	}
}
