import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.io.JsonStringEncoder;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectReader;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;
import org.apache.flink.util.Collector;

/** The assembly job for Flink. Its arguments are the input file and a folder to work in. */
public final class Invoices {
    @JsonIgnoreProperties(ignoreUnknown = true)
    public static class Line {
        public String InvoiceNo;
        public BigDecimal Quantity;
        public BigDecimal UnitPrice;
    }

    public static class Amount {
        public String invoice;
        public BigDecimal amount;
    }

    public static class Build {
        public int lines;
        public BigDecimal total = BigDecimal.ZERO;
    }

    static class Parse extends RichMapFunction<String, Amount> {
        private transient ObjectReader reader;

        @Override
        public void open(OpenContext context) {
            reader = new ObjectMapper().readerFor(Line.class);
        }

        @Override
        public Amount map(String text) throws Exception {
            Line line = reader.readValue(text);
            Amount it = new Amount();
            it.invoice = line.InvoiceNo;
            it.amount = line.Quantity.multiply(line.UnitPrice);
            return it;
        }
    }

    static class Total extends KeyedProcessFunction<String, Amount, String> {
        private transient ValueState<Build> state;

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(new ValueStateDescriptor<>("build", Build.class));
        }

        @Override
        public void processElement(Amount it, Context context, Collector<String> out)
            throws Exception {
            Build build = state.value();
            if (build == null) build = new Build();
            build.total = build.total.add(it.amount);
            if (++build.lines < 3) {
                state.update(build);
                return;
            }
            state.clear();
            String invoice = new String(JsonStringEncoder.getInstance().quoteAsString(it.invoice));
            String total = build.total.setScale(2, RoundingMode.HALF_EVEN).toPlainString();
            out.collect(
                "{\"invoice\":\"" + invoice + "\",\"lines\":3,\"total\":\"" + total + "\"}");
        }
    }

    public static void main(String[] args) throws Exception {
        int processors = Runtime.getRuntime().availableProcessors();
        Configuration config = Configuration.fromMap(Map.ofEntries(
            Map.entry("execution.runtime-mode", "STREAMING"),
            Map.entry("execution.checkpointing.interval", "1s"),
            Map.entry("execution.checkpointing.mode", "EXACTLY_ONCE"),
            Map.entry("execution.checkpointing.storage", "filesystem"),
            Map.entry("execution.checkpointing.dir", "file://" + args[1] + "/checkpoints"),
            Map.entry("state.backend.type", "hashmap"),
            Map.entry("parallelism.default", Integer.toString(processors)),
            Map.entry("pipeline.object-reuse", "true"),
            // The job fails rather than fall back on the slow Kryo.
            Map.entry("pipeline.generic-types", "false"),
            Map.entry("restart-strategy.type", "none"),
            Map.entry("rest.address", "127.0.0.1"),
            Map.entry("rest.bind-address", "127.0.0.1"),
            Map.entry("jobmanager.rpc.address", "127.0.0.1"),
            Map.entry("jobmanager.bind-host", "127.0.0.1"),
            Map.entry("taskmanager.host", "127.0.0.1"),
            Map.entry("taskmanager.bind-host", "127.0.0.1")));
        var env = StreamExecutionEnvironment.getExecutionEnvironment(config);
        var lines = FileSource.forRecordStreamFormat(new TextLineInputFormat(), new Path(args[0]));
        var out = FileSink.forRowFormat(new Path(args[1], "out"), new SimpleStringEncoder<String>())
                      .withRollingPolicy(OnCheckpointRollingPolicy.build());
        env.fromSource(lines.build(), WatermarkStrategy.noWatermarks(), "lines")
            .map(new Parse())
            .keyBy(it -> it.invoice)
            .process(new Total())
            .sinkTo(out.build());
        env.execute("invoices");
    }
}
