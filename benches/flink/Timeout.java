import java.io.IOException;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** The calls that do not end within a second. */
final class Timeout extends KeyedProcessFunction<String, Event, Match> {
    private static final long serialVersionUID = 1L;
    private static final long LIMIT = 1000;

    /** The time of the last event. Flink fires every timer when its input ends, but the clock stops here. */
    private final long until;
    private transient ValueState<Long> deadlines;

    Timeout(long until) {
        this.until = until;
    }

    @Override
    public void open(OpenContext context) {
        deadlines = getRuntimeContext().getState(new ValueStateDescriptor<>("deadline", Types.LONG));
    }

    @Override
    public void processElement(Event event, Context context, Collector<Match> out) throws IOException {
        if (event.kind.equals("start")) {
            deadlines.update(event.ts + LIMIT);
            context.timerService().registerEventTimeTimer(event.ts + LIMIT);
            return;
        }
        Long deadline = deadlines.value();
        if (deadline != null && event.ts < deadline) {
            deadlines.clear();
            context.timerService().deleteEventTimeTimer(deadline);
        }
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<Match> out) {
        deadlines.clear();
        if (time <= until) {
            out.collect(Match.of(time - LIMIT, time, context.getCurrentKey()));
        }
    }
}
