package cli

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/pipeline"
)

const stateFormat = 1

// localState is one job's folder under --state. The process that holds its lock runs the job.
type localState struct {
	dir    string
	lock   *flock.Flock
	record stateRecord
}

type stateRecord struct {
	Format int `json:"format"`
	// Request lasts until a result has been shown. A run that is killed just after the job
	// completes thus gets that result next time, instead of starting a second job.
	Request string `json:"request,omitempty"`
	// Address is that of the embedded server, while the job runs.
	Address string    `json:"address,omitempty"`
	Status  jobStatus `json:"status"`
	// Started and Targets are those of the latest run, for lanceflow list.
	Started time.Time `json:"started,omitzero"`
	Targets []string  `json:"targets,omitempty"`
}

func stateOf(root, job string) *localState {
	s := stateIn(filepath.Join(root, ledger.FileName(job)))
	s.record.Status.Job = job
	return s
}

func stateIn(dir string) *localState {
	return &localState{dir: dir, lock: flock.New(filepath.Join(dir, "lock"))}
}

func lockState(root, job string) (*localState, error) {
	s := stateOf(root, job)
	if err := os.MkdirAll(s.dir, 0o777); err != nil {
		return nil, fmt.Errorf("the state folder (see --state): %w", err)
	}
	if locked, err := s.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("job %q is already running in another process, which has locked %s", job, s.dir)
	}
	if err := s.load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.unlock()
		return nil, err
	}
	return s, nil
}

func (s *localState) unlock() { _ = s.lock.Unlock() }

func (s *localState) database() string { return filepath.Join(s.dir, "temporal.db") }

func (s *localState) recordPath() string { return filepath.Join(s.dir, "run.json") }

func (s *localState) load() error {
	data, err := os.ReadFile(s.recordPath())
	if err != nil {
		return err
	}
	if json.Unmarshal(data, &s.record) != nil {
		return fs.ErrNotExist // a power cut can empty the file, and the ledger does not depend on it
	}
	if s.record.Format != stateFormat {
		return fmt.Errorf("%s has format %d, and this lanceflow reads %d: upgrade it", s.recordPath(), s.record.Format, stateFormat)
	}
	return nil
}

// status is for a process other than the one that runs the job. A run that nobody holds the lock for was interrupted.
func (s *localState) status() (jobStatus, error) {
	err := s.load()
	status := s.record.Status
	if err != nil || status.State != jobRunning {
		return status, err
	}
	free, err := s.lock.TryRLock()
	if free {
		s.unlock()
		status.State = jobInterrupted
	}
	return status, err
}

func (s *localState) save() error {
	s.record.Format = stateFormat
	data, err := json.Marshal(s.record)
	if err != nil {
		return err
	}
	if err := os.WriteFile(s.recordPath()+".new", data, 0o666); err != nil {
		return fmt.Errorf("the state folder (see --state): %w", err)
	}
	return os.Rename(s.recordPath()+".new", s.recordPath())
}

func (s *localState) begin(p pipeline.Pipeline, address string, fresh bool) error {
	prepared, err := definition.Prepare(p)
	if err != nil {
		return err
	}
	if fresh || s.record.Request == "" {
		s.record.Request = rand.Text()
	}
	s.record.Address, s.record.Started, s.record.Targets = address, time.Now(), targetsOf(prepared)
	s.record.Status = jobStatus{Job: s.record.Status.Job, State: jobRunning}
	return s.save()
}

// note keeps the latest progress for lanceflow status, which can do with an older one.
func (s *localState) note(progress pipeline.Progress) {
	s.record.Status.Stages = progress.Stages
	_ = s.save()
}

func (s *localState) end(result pipeline.Result, err error) error {
	s.record.Address = ""
	if err == nil {
		s.record.Request = ""
	}
	s.record.Status.end(result, err)
	return s.save()
}
