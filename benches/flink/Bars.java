import java.time.Duration;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The workload `window`, in Flink's own sliding windows. */
final class Bars {
    private static final long SLIDE = 2000;

    private Bars() {
    }

    /** Gives the windows from the tick before the time `first` to the last one that ends by `last`. */
    static DataStream<Match> of(KeyedStream<Event, String> events, long first, long last) {
        return events
            .window(SlidingEventTimeWindows.of(Duration.ofSeconds(10), Duration.ofMillis(SLIDE)))
            .aggregate(new Fold(), new Finish(first - SLIDE, last));
    }

    /** The first event stays out of the totals, since the workload leaves out one that is on the opening tick. */
    public static final class Bar {
        public Event first;
        public double low = Double.POSITIVE_INFINITY;
        public double high = Double.NEGATIVE_INFINITY;
        public double sum;
        public long count;

        void add(double value) {
            low = Math.min(low, value);
            high = Math.max(high, value);
            sum += value;
            count++;
        }
    }

    private static final class Fold implements AggregateFunction<Event, Bar, Bar> {
        private static final long serialVersionUID = 1L;

        @Override
        public Bar createAccumulator() {
            return new Bar();
        }

        @Override
        public Bar add(Event event, Bar bar) {
            if (bar.first == null) {
                bar.first = event;
            } else {
                bar.add(event.value);
            }
            return bar;
        }

        @Override
        public Bar getResult(Bar bar) {
            return bar;
        }

        @Override
        public Bar merge(Bar a, Bar b) {
            throw new UnsupportedOperationException("sliding windows do not merge");
        }
    }

    private static final class Finish extends ProcessWindowFunction<Bar, Match, String, TimeWindow> {
        private static final long serialVersionUID = 1L;

        private final long from;
        private final long until;

        Finish(long from, long until) {
            this.from = from;
            this.until = until;
        }

        @Override
        public void process(String id, Context context, Iterable<Bar> bars, Collector<Match> out) {
            TimeWindow window = context.window();
            Bar bar = bars.iterator().next();
            if (bar.first.ts > window.getStart()) {
                bar.add(bar.first.value);
            }
            if (bar.count > 0 && window.getStart() >= from && window.getEnd() <= until) {
                double mean = bar.sum / bar.count;
                out.collect(Match.of(window.getStart(), window.getEnd(), id, bar.low, bar.high, mean, bar.count));
            }
        }
    }
}
