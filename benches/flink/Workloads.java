import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.common.eventtime.WatermarkGenerator;
import org.apache.flink.api.common.eventtime.WatermarkOutput;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.datastream.KeyedStream;

/** Each workload as a Flink job. Like the baseline, they rely on sorted events with no nulls. */
final class Workloads {
    private Workloads() {
    }

    /** The rows of a workload, over events whose times run from `first` to `last`. */
    static DataStream<Match> rows(String name, DataStream<Event> events, long first, long last) {
        switch (name) {
            case "filter":
                return events
                    .filter(event -> event.value > 90 && event.kind.equals("A"))
                    .map(event -> Match.of(event.ts, event.ts, event.id, event.value));
            case "sequence":
                return byId(events.filter(ThreeSteps::isStep)).process(new ThreeSteps(60_000, true));
            case "timeout":
                return byId(timed(events)).process(new Timeout(last));
            case "kleene":
                return byId(events).process(new Kleene());
            case "window":
                return Bars.of(byId(timed(events)), first, last);
            case "alerts":
                return byId(events).process(new Alerts());
            case "rules":
                return byId(events).process(new Rules());
            case "dense":
                return keyed(events.filter(ThreeSteps::isStep), event -> "").process(new ThreeSteps(400, false));
            default:
                throw new IllegalArgumentException("there is no workload " + name);
        }
    }

    private static KeyedStream<Event, String> byId(DataStream<Event> events) {
        return keyed(events, event -> event.id);
    }

    /** `keyBy` would serialise each event for another thread. This keeps the whole job in one chain. */
    private static KeyedStream<Event, String> keyed(DataStream<Event> events, KeySelector<Event, String> key) {
        return DataStreamUtils.reinterpretAsKeyedStream(events, key, Types.STRING);
    }

    private static DataStream<Event> timed(DataStream<Event> events) {
        WatermarkStrategy<Event> strategy = context -> new EachSecond();
        return events.assignTimestampsAndWatermarks(strategy.withTimestampAssigner((event, previous) -> event.ts));
    }

    /** A watermark for each second of event time. By the wall clock, far more state would pile up between two. */
    private static final class EachSecond implements WatermarkGenerator<Event> {
        private long next;

        @Override
        public void onEvent(Event event, long time, WatermarkOutput output) {
            if (time >= next) {
                output.emitWatermark(new Watermark(time - 1));
                next = time + 1000;
            }
        }

        @Override
        public void onPeriodicEmit(WatermarkOutput output) {
        }
    }
}
