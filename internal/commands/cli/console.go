package cli

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/lanceflow/lanceflow/pipeline"
)

// plainInterval is the least time between two lines about the same phase, when stderr is not a terminal.
const plainInterval = 2 * time.Second

// barColumns is the most that a bar takes beside its description.
const barColumns = len(" 100% |0123456789| [1h2m30s:10h20m30s]")

// console is stderr, with a progress bar that steps aside for other lines.
type console struct {
	terminal bool

	mu       sync.Mutex
	bar      *progressbar.ProgressBar
	barStart int64
	shown    pipeline.StageProgress
	shownAt  time.Time
}

func newConsole() *console {
	return &console{terminal: term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (c *console) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
	}
	return os.Stderr.Write(line)
}

// show displays the stage that is under way.
func (c *console) show(stage pipeline.StageProgress) {
	c.mu.Lock()
	defer c.mu.Unlock()
	newPhase := stage.Name != c.shown.Name || stage.State != c.shown.State
	// The bar covers what is left, so that reused shards do not distort the time estimate.
	if newPhase || stage.ShardsReused != c.shown.ShardsReused {
		c.removeBar()
	}
	switch {
	case c.terminal && stage.State == pipeline.StageRunning:
		c.drawBar(stage)
	case newPhase || stage != c.shown && time.Since(c.shownAt) >= plainInterval:
		fmt.Fprintln(os.Stderr, describeProgress(stage))
	default:
		return
	}
	c.shown, c.shownAt = stage, time.Now()
}

func (c *console) drawBar(stage pipeline.StageProgress) {
	done, total := workOf(stage)
	if c.bar == nil {
		c.barStart = done
		c.bar = progressbar.NewOptions64(max(total-c.barStart, 0)+1,
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionUseANSICodes(true), progressbar.OptionSetWidth(10), progressbar.OptionSetPredictTime(true))
	}
	// A line that wraps cannot be drawn over.
	width, _, _ := term.GetSize(int(os.Stderr.Fd()))
	room := cmp.Or(width, 80) - barColumns
	stage.Name = runewidth.Truncate(stage.Name, max(room/3, 6), "…")
	c.bar.Describe(runewidth.Truncate(describeProgress(stage), max(room, 1), "…"))
	_ = c.bar.Set64(min(max(done-c.barStart, 0), c.bar.GetMax64()-1))
}

func (c *console) removeBar() {
	if c.bar != nil {
		_ = c.bar.Clear()
		c.bar = nil
	}
}

// finish leaves the cursor on a clean line.
func (c *console) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeBar()
}

func describeProgress(stage pipeline.StageProgress) string {
	if stage.State != pipeline.StageRunning {
		return fmt.Sprintf("%s: %s", stage.Name, stage.State)
	}
	shards := fmt.Sprintf("%d/%d shards", stage.ShardsDone, stage.Shards)
	if stage.ShardsFailed > 0 {
		shards += fmt.Sprintf(" (%d failed)", stage.ShardsFailed)
	}
	line := fmt.Sprintf("%s: %s, %s", stage.Name, shards, count(stage.RowsWritten, "row"))
	if stage.RowsFailed > 0 {
		line += fmt.Sprintf(" (%s failed)", humanize.Comma(stage.RowsFailed))
	}
	if stage.Bytes > 0 {
		line += fmt.Sprintf(", %s/%s", humanize.Bytes(uint64(stage.BytesDone)), humanize.Bytes(uint64(stage.Bytes)))
	}
	return line
}

// workOf measures a stage in bytes, or in shards if it reads no source.
func workOf(stage pipeline.StageProgress) (done, total int64) {
	if stage.Bytes > 0 {
		return stage.BytesDone, stage.Bytes
	}
	return int64(stage.ShardsDone), int64(stage.Shards)
}
