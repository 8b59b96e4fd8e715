import java.io.IOException;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** A function with one object for each key. The heap backend lets it be changed in place, with one look-up an event. */
abstract class PerKey<S> extends KeyedProcessFunction<String, Event, Match> {
    private static final long serialVersionUID = 1L;

    private final Class<S> type;
    private transient ValueState<S> states;

    PerKey(Class<S> type) {
        this.type = type;
    }

    abstract S create();

    abstract void process(Event event, S state, Collector<Match> out);

    @Override
    public final void open(OpenContext context) {
        states = getRuntimeContext().getState(new ValueStateDescriptor<>("state", type));
    }

    @Override
    public final void processElement(Event event, Context context, Collector<Match> out) throws IOException {
        S state = states.value();
        if (state == null) {
            state = create();
            states.update(state);
        }
        process(event, state, out);
    }
}
