package refresh

import (
	"context"
	"fmt"
	"path"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/lanceio"
)

// What the steps give is saved in the stage's scratch folder, as Lance files of values, states and addresses, in order
// of address. They serve as checkpoints and, since states hold keys, as a cache for any later plan.

const (
	addressColumn   = "__address"
	resultExtension = ".lance"
	// resultBytes ends a file before its time, so that no store's limit on parts is reached.
	resultBytes = 4 << 30
)

func (p *plan) resultsFolder() string { return "results/" + definition.Hash(p.Steps, p.State) }

func isResultFile(file storage.Info) bool { return path.Ext(file.Key) == resultExtension }

// resultFile is an index of such a file.
type resultFile struct {
	spool.File
	Rows rowset.Set `json:"rows"`
	// First is where each fragment's rows begin.
	First map[uint64]uint64 `json:"first"`
	// Retried are the rows that failed in an earlier attempt, whose results do not count.
	Retried rowset.Set `json:"retried,omitzero"`

	count uint64
}

func (f *resultFile) add(address uint64) {
	if _, isKnown := f.First[address>>32]; !isKnown {
		if f.First == nil {
			f.First = map[uint64]uint64{}
		}
		f.First[address>>32] = f.count
	}
	f.Rows.Add(address)
	f.count++
}

// find returns the offset of a row's result.
func (f *resultFile) find(address uint64) (offset uint64, found bool) {
	if !f.Rows.Has(address) || f.Retried.Has(address) {
		return 0, false
	}
	return f.First[address>>32] + f.Rows.Offsets(address>>32).Rank(uint32(address)) - 1, true
}

// eachSaved hands on the state and the address of each of a file's rows.
func (p *plan) eachSaved(ctx context.Context, uri string, use func(s state, address uint64) error) error {
	file, err := lanceio.OpenFile(ctx, uri)
	if err != nil {
		return err
	}
	scan, err := file.Scan(ctx, lanceio.ScanOptions{Columns: []string{p.State, addressColumn}, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	return rowkey.EachBatch(scan, func(rows arrow.RecordBatch, addresses []uint64) (err error) {
		states := p.statesOf(rows)
		for row := 0; row < len(states) && err == nil; row++ {
			err = use(states[row], addresses[row])
		}
		return err
	})
}

// saver writes a shard's results. A timer ends each file, so that finished rows are saved while a slow call is still out.
type saver struct {
	ctx    context.Context
	run    *run
	folder string

	mu      sync.Mutex
	saved   []resultFile
	open    resultFile
	object  storage.Writer
	encoder *lanceio.FileWriter
	timer   *time.Timer
	err     error
	// beat is the last progress. HasSuccess is set once a row has a result that a later attempt would take.
	beat       protocol.Heartbeat
	hasSuccess bool
}

// Write counts the bytes of the open file.
func (s *saver) Write(data []byte) (int, error) {
	s.open.Size += int64(len(data))
	return s.object.Write(data)
}

func (s *saver) add(results arrow.RecordBatch, hasSuccess bool, beat protocol.Heartbeat) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beat, s.hasSuccess = beat, s.hasSuccess || hasSuccess
	s.run.attempt.Progress(beat)
	if s.err == nil && s.object == nil {
		s.err = s.start(results.Schema())
	}
	if s.err == nil {
		s.err = s.encoder.Write(results)
	}
	for _, address := range columnfile.Addresses(results) {
		s.open.add(address)
	}
	if s.open.Size >= resultBytes {
		s.end()
	}
	return s.err
}

func (s *saver) start(schema *arrow.Schema) (err error) {
	s.open = resultFile{File: spool.File{Name: fmt.Sprintf("%s/%s-%d%s", s.folder, s.run.attempt.Name, len(s.saved), resultExtension)}}
	if s.object, err = s.run.scratch.Create(s.ctx, s.open.Name, s.run.Upload()); err != nil {
		return err
	}
	s.timer = time.AfterFunc(s.run.SaveInterval(), func() { _, _ = s.save() }) // the next add reports it
	s.encoder, err = lanceio.NewFileWriter(s, schema, "", lanceio.WithMaxBufferedBytes(int64(s.run.Stage.Write.IO.TargetBatchBytes)))
	return err
}

// save makes all that was added durable, and returns the files.
func (s *saver) save() ([]resultFile, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
	return s.saved, s.err
}

func (s *saver) end() {
	if s.object == nil {
		return
	}
	s.timer.Stop()
	if s.err == nil {
		s.err = s.encoder.Close()
	}
	if s.err == nil {
		s.err = s.object.Commit()
	}
	if s.err == nil {
		s.saved, s.beat.Saved = append(s.saved, s.open), s.hasSuccess
		s.run.attempt.Progress(s.beat)
	} else if s.encoder != nil {
		s.encoder.Abort()
	}
	s.object.Abort()
	s.open, s.object, s.encoder = resultFile{}, nil, nil
}
