import java.util.HashMap;
import java.util.Map;
import org.apache.flink.util.Collector;

/** All the 1,000 rules in one function. For each id it keeps the numbers of the rules that are open. */
final class Rules extends PerKey<Recent> {
    private static final long serialVersionUID = 1L;
    private static final int COUNT = 1000;
    /** For each kind, the rule that it opens and the rule that it closes. */
    private static final Map<String, int[]> ROLES = new HashMap<>();

    static {
        for (int rule = 0; rule < COUNT; rule++) {
            roles(rule)[0] = rule;
            roles((7 * rule + 1) % COUNT)[1] = rule;
        }
    }

    Rules() {
        super(Recent.class);
    }

    private static int[] roles(int kind) {
        return ROLES.computeIfAbsent(("t" + kind).intern(), name -> new int[2]);
    }

    @Override
    Recent create() {
        return new Recent();
    }

    @Override
    void process(Event event, Recent open, Collector<Match> out) {
        int[] roles = ROLES.get(event.kind);
        double closes = roles[1];
        open.expire(event.ts - 5000);
        for (int first = 0; first < open.size(); first++) {
            if (open.value(first) == closes) {
                out.collect(Match.of(open.time(first), event.ts, event.id, closes, event.value));
            }
        }
        if (event.value > roles[0] % 50) {
            open.add(event.ts, roles[0]);
        }
    }
}
