package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/workflows"
)

// schedule holds the flags of the schedule command.
type schedule struct {
	connection
	set                        settings
	every                      pipeline.Duration
	cron, taskQueue            string
	now, pause, resume, remove bool

	client         client.Client
	stdout, stderr io.Writer
}

func newScheduleCommand() *cobra.Command {
	var s schedule
	command := &cobra.Command{
		Use:   "schedule FILE",
		Short: "Run a pipeline again and again on a Temporal server",
		Long: `Create or update a Temporal Schedule, which has the pipeline's name. A tick is skipped while the last one's run goes on.

The schedule holds a copy of the pipeline, so repeat the command after an edit.
Without --every or --cron, the pipeline's name can stand in place of the file.`,
		Example: "  lanceflow schedule docs.yaml --every 1h --now\n  lanceflow schedule docs --pause",
		Args:    cobra.ExactArgs(1),
		RunE:    func(command *cobra.Command, args []string) error { return s.execute(command, args[0]) },
	}
	s.register(command)
	s.set.register(command)
	flags := command.Flags()
	flags.Func("every", "run at each multiple of this `DURATION`, such as 15m or 1d", func(value string) error { return s.every.UnmarshalText([]byte(value)) })
	flags.StringVar(&s.cron, "cron", "", "run at the times of this `LINE`, in UTC unless it begins with CRON_TZ=ZONE")
	flags.StringVar(&s.taskQueue, "task-queue", workflows.DefaultTaskQueue, "the workflow's task queue; an update keeps the schedule's own unless this is given")
	flags.BoolVar(&s.now, "now", false, "start a run at once, unless one goes on")
	flags.BoolVar(&s.pause, "pause", false, "start no more runs until --resume")
	flags.BoolVar(&s.resume, "resume", false, "undo --pause")
	flags.BoolVar(&s.remove, "remove", false, "delete the schedule; a run that has begun goes on")
	command.MarkFlagsOneRequired("every", "cron", "now", "pause", "resume", "remove")
	command.MarkFlagsMutuallyExclusive("every", "cron", "remove")
	command.MarkFlagsMutuallyExclusive("pause", "resume", "remove")
	command.MarkFlagsMutuallyExclusive("now", "remove")
	return command
}

func (s *schedule) execute(command *cobra.Command, name string) error {
	ctx, flags := command.Context(), command.Flags()
	s.stdout, s.stderr = command.OutOrStdout(), command.ErrOrStderr()
	defines := flags.Changed("every") || flags.Changed("cron")
	switch {
	case flags.Changed("every") && (s.every < pipeline.Duration(time.Second) || s.every%pipeline.Duration(time.Second) != 0):
		return usagef("--every must be a whole number of seconds, and at least 1s")
	case flags.Changed("cron") && s.cron == "" || s.taskQueue == "":
		return usagef("--cron and --task-queue cannot be empty")
	case !defines && flags.Changed("task-queue"):
		return usagef("--task-queue needs --every or --cron")
	}
	var file *pipeline.File
	if info, err := os.Stat(name); defines || len(s.set) > 0 || err == nil && !info.IsDir() {
		if file, err = loadPipeline(name, s.set, "", s.stderr); err != nil {
			return err
		} else if file.Pipeline.ID != "" {
			return usagef("%s has an id, so it would run only once: give it a name instead", name)
		}
		name = file.Pipeline.Name
	}
	options, err := s.options()
	if err != nil {
		return err
	} else if options.HostPort == "" {
		return usagef("a schedule needs a Temporal server: pass --address, or start one with lanceflow server")
	}
	if s.client, err = dialQuietly(ctx, options); err != nil {
		return err
	}
	defer s.client.Close()

	found, err := findSchedule(ctx, s.client, name)
	switch {
	case err != nil:
		return err
	case found == nil && !defines:
		return fmt.Errorf("there is no schedule %q on this Temporal server; --every creates one", name)
	case found != nil && pipelineAction(found) == nil:
		return fmt.Errorf("the schedule %q on this Temporal server does not run a pipeline, so it is left as it is", name)
	case found != nil && !flags.Changed("task-queue"):
		s.taskQueue = pipelineAction(found).TaskQueue
	}
	if defines {
		if err := s.define(ctx, file, found != nil); err != nil {
			return err
		}
	}
	return s.control(ctx, name)
}

func (s *schedule) define(ctx context.Context, file *pipeline.File, exists bool) error {
	prepared, err := definition.Prepare(file.Pipeline)
	if err != nil {
		return err
	}
	name := file.Pipeline.Name
	spec := client.ScheduleSpec{Intervals: []client.ScheduleIntervalSpec{{Every: time.Duration(s.every)}}}
	if s.cron != "" {
		spec = client.ScheduleSpec{CronExpressions: []string{s.cron}}
	}
	action := &client.ScheduleWorkflowAction{
		ID: name, Workflow: workflows.Type, Args: []any{file.Pipeline}, TaskQueue: s.taskQueue,
		StaticSummary: protocol.JobSummary(prepared), StaticDetails: protocol.StagesTable(prepared),
	}
	const overlap = enums.SCHEDULE_OVERLAP_POLICY_SKIP
	if exists {
		err = s.client.ScheduleClient().GetHandle(ctx, name).Update(ctx, client.ScheduleUpdateOptions{
			DoUpdate: func(current client.ScheduleUpdateInput) (*client.ScheduleUpdate, error) {
				next := current.Description.Schedule
				next.Spec, next.Action, next.Policy.Overlap = &spec, action, overlap
				next.State.Paused = next.State.Paused || s.pause
				return &client.ScheduleUpdate{Schedule: &next}, nil
			},
		})
	} else {
		_, err = s.client.ScheduleClient().Create(ctx, client.ScheduleOptions{ID: name, Spec: spec, Action: action, Overlap: overlap, Paused: s.pause})
	}
	if _, refused := errors.AsType[*serviceerror.InvalidArgument](err); refused {
		return usagef("schedule %q: %w", name, err)
	} else if err != nil {
		return fmt.Errorf("schedule %q: %w", name, err)
	}
	if len(file.Transforms) > 0 {
		fmt.Fprintln(s.stderr, transformsNote)
	}
	(&queueWatch{client: s.client, out: s.stderr, own: s.taskQueue, stages: file.Pipeline.Stages}).check(ctx, 0)
	return nil
}

// control applies the other flags, and says how the schedule then stands.
func (s *schedule) control(ctx context.Context, name string) (err error) {
	handle := s.client.ScheduleClient().GetHandle(ctx, name)
	switch {
	case s.remove:
		if err = handle.Delete(ctx); err == nil {
			_, err = fmt.Fprintf(s.stdout, "%s: the schedule is removed\n", text.Terminal(name))
		}
		return err
	case s.pause:
		err = handle.Pause(ctx, client.SchedulePauseOptions{Note: "lanceflow schedule --pause"})
	case s.resume:
		err = handle.Unpause(ctx, client.ScheduleUnpauseOptions{Note: "lanceflow schedule --resume"})
	}
	if err == nil && s.now {
		err = handle.Trigger(ctx, client.ScheduleTriggerOptions{Overlap: enums.SCHEDULE_OVERLAP_POLICY_SKIP})
	}
	if err != nil {
		return err
	}
	description, err := handle.Describe(ctx)
	if err == nil {
		_, err = fmt.Fprintf(s.stdout, "%s: %s\n", text.Terminal(name), timingOf(description))
	}
	return err
}

// findSchedule returns nil if there is none of that name.
func findSchedule(ctx context.Context, c client.Client, name string) (*client.ScheduleDescription, error) {
	description, err := c.ScheduleClient().GetHandle(ctx, name).Describe(ctx)
	if _, absent := errors.AsType[*serviceerror.NotFound](err); absent {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("schedule %q: %w", name, err)
	}
	return description, nil
}

// pipelineAction is nil unless the schedule runs a pipeline.
func pipelineAction(schedule *client.ScheduleDescription) *client.ScheduleWorkflowAction {
	if action, ok := schedule.Schedule.Action.(*client.ScheduleWorkflowAction); ok && action.Workflow == workflows.Type {
		return action
	}
	return nil
}

// timing is when a schedule runs. Every is absent if it follows a calendar.
type timing struct {
	Every  pipeline.Duration `json:"every,omitempty"`
	Paused bool              `json:"paused"`
	Next   time.Time         `json:"next,omitzero"`
}

func timingOf(schedule *client.ScheduleDescription) *timing {
	t := &timing{Paused: schedule.Schedule.State.Paused}
	if spec := schedule.Schedule.Spec; spec != nil && len(spec.Intervals) == 1 && len(spec.Calendars) == 0 {
		t.Every = pipeline.Duration(spec.Intervals[0].Every)
	}
	if next := schedule.Info.NextActionTimes; len(next) > 0 && !t.Paused {
		t.Next = next[0]
	}
	return t
}

func (t *timing) String() string {
	when := "by calendar"
	if t.Every > 0 {
		when = "every " + briefDuration(time.Duration(t.Every))
	}
	switch {
	case t.Paused:
		return when + ", paused"
	case t.Next.IsZero():
		return when + ", with no run to come"
	}
	return when + ", next at " + t.Next.Local().Format(time.DateTime+" MST")
}

func briefDuration(d time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		letter string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d%unit.length == 0 {
			return fmt.Sprint(int64(d/unit.length), unit.letter)
		}
	}
	return d.String()
}
